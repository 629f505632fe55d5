"""What is particular to OpenRouter. A run that does not use it imports none of this.

| Module    | Subject                                                                      |
|-----------|------------------------------------------------------------------------------|
| client    | OpenRouter's API, apart from the model calls themselves                      |
| pins      | The providers that a request allows, and the verdict on the one that served  |
| preflight | Checking a key, a model and its providers before anything is spent           |
| billing   | Writing late costs and providers into a transcript                           |
| audit     | The gate's check of routing, and the warnings of summaries and comparisons   |
| keys      | A key for one run: making it, and seeing that it is revoked                  |

Model calls are made and read by `models` and `gateway`, as those to any provider are. `engine.openrouter` ties this
package to runs and to the store.
"""
