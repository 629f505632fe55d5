# Copy to .github/workflows/evals.yml. It runs evalwright.yaml on each pull request, and fails unless the gates pass.
#
# Fill in EVALWRIGHT_SOURCE below. Settings are in this file because a fork's pull request gets no repository variables.
name: evals

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: evals-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      # What pip installs: the path of a wheel in this repository, or git+https://HOST/OWNER/evalwright@COMMIT.
      EVALWRIGHT_SOURCE: ""
      MAX_COST_USD: "5"
      # Made on the released code by: evalwright run --repetitions 5 --report evals/baseline.jsonl
      BASELINE_FILE: evals/baseline.jsonl
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      # In an environment of its own, so that its dependencies cannot change the app's.
      - name: Install Evalwright
        run: |
          python -m venv "$RUNNER_TEMP/evalwright"
          "$RUNNER_TEMP/evalwright/bin/pip" install "${EVALWRIGHT_SOURCE:?fill it in at the top of this workflow}"
          mkdir "$RUNNER_TEMP/bin"
          ln -s "$RUNNER_TEMP/evalwright/bin/evalwright" "$RUNNER_TEMP/bin/"
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"

      # Replace this with your app's own set-up. A python agent runs in .venv if there is one.
      - name: Install the app
        run: |
          python -m venv .venv
          if [ -f requirements.txt ]; then .venv/bin/pip install -r requirements.txt; fi

      - name: Import the baseline
        shell: bash
        run: |
          evalwright load-config
          if [ -f "$BASELINE_FILE" ]; then
            run_id=$(evalwright import-run "$BASELINE_FILE" released --json | jq -er .run_id)
            echo "BASELINE=$run_id" >> "$GITHUB_ENV"
          else
            echo "::notice::There is no $BASELINE_FILE, so this run has no baseline."
          fi

      - name: Run the gates
        env:
          # The keys that your app and your judges read. They are empty on a fork's pull request.
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          evalwright run ${BASELINE:+--baseline "$BASELINE"} --max-cost-usd "$MAX_COST_USD" --note "$GITHUB_SHA" \
            --report eval-reports/summary.md --report eval-reports/report.html \
            --report eval-reports/junit.xml --report eval-reports/run.jsonl

      - name: Show the summary
        if: ${{ !cancelled() }}
        run: |
          for file in eval-reports/summary*.md; do
            if [ -f "$file" ]; then cat "$file" >> "$GITHUB_STEP_SUMMARY"; fi
          done

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: eval-reports
          path: eval-reports
          retention-days: 14

  # Keeps one comment on the pull request up to date. Delete this job if you want none.
  # It is a job of its own, so that the pull request's code never runs with a token that can write.
  comment:
    needs: gate
    # A fork's pull request gets a token that cannot comment.
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      # A job that stopped early has no reports, and the comment must then say so.
      - uses: actions/download-artifact@v7
        continue-on-error: true
        with:
          name: eval-reports
          path: eval-reports

      - name: Update the comment
        shell: bash
        env:
          GITHUB_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
          RESULT: ${{ needs.gate.result }}
          # How this job knows its own comment. Give each copy of the workflow another one.
          MARKER: "<!-- evalwright: evals -->"
        run: |
          api() {
            curl --silent --show-error --fail --max-time 60 --request "$1" "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/$2" \
              --header "Authorization: Bearer $GITHUB_TOKEN" --header "Accept: application/vnd.github+json" \
              --header "Content-Type: application/json" --header "X-GitHub-Api-Version: 2022-11-28" "${@:3}"
          }

          cat eval-reports/summary*.md > report.md || echo "The job ended before it wrote a report." > report.md
          # GitHub takes 65,536 characters. Whole lines are dropped, so that no code span is left open.
          if [ "$(wc -c < report.md)" -gt 60000 ]; then
            head -c 60000 report.md | sed '$d' > clipped.md
            printf '\n\nThe report is cut short here. The job summary has all of it.\n' >> clipped.md
            mv clipped.md report.md
          fi
          job="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          jq --null-input --rawfile report report.md --arg job "$job" \
            '{body: "\(env.MARKER)\n[The evals](\($job)) of \(env.COMMIT) ended in **\(env.RESULT)**.\n\n\($report)"}' > body.json

          for ((page = 1; ; page++)); do
            api GET "issues/$PULL_REQUEST/comments?per_page=100&page=$page" > comments.json
            id=$(jq 'first(.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARKER)))).id' comments.json)
            if [ -n "$id" ] || [ "$(jq length comments.json)" -lt 100 ]; then break; fi
          done
          if [ -n "$id" ]; then
            api PATCH "issues/comments/$id" --data-binary @body.json --output /dev/null
          else
            api POST "issues/$PULL_REQUEST/comments" --data-binary @body.json --output /dev/null
          fi
