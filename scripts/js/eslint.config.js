// `make lint` runs ESLint from the repository's root, so paths here start there.

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["evalwright/web/static/vendor/*.js"] },
  js.configs.recommended,
  { files: ["examples/**/*.js", "tests/**/*.{js,mjs}"], languageOptions: { globals: globals.node } },
  {
    files: ["evalwright/web/static/**/*.js"],
    languageOptions: { sourceType: "script", globals: globals.browser },
    linterOptions: { reportUnusedDisableDirectives: "error" },
    rules: {
      // The scripts share one scope. TypeScript sees each page's together, so it is what finds an undefined name.
      "no-undef": "off",
      // A forgotten variable with one of these names would silently read a property of the window.
      "no-restricted-globals": [
        "error",
        "close",
        "event",
        "length",
        "name",
        "open",
        "parent",
        "screen",
        "status",
        "top",
      ],
      // The pages show text from models and users, which must never be parsed as HTML or run.
      "no-restricted-properties": [
        "error",
        { property: "innerHTML" },
        { property: "outerHTML" },
        { property: "insertAdjacentHTML" },
        { object: "document", property: "write" },
      ],
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",

      "array-callback-return": "error",
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-var": "error",
      "prefer-const": "error",

      // One idea on a line.
      "no-multi-assign": "error",
      "no-nested-ternary": "error",
      "no-return-assign": "error",
      "no-sequences": "error",
      "no-unused-expressions": "error",
      "one-var": ["error", "never"],
    },
  },
];
