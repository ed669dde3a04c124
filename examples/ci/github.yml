name: geode

on: pull_request

permissions:
  contents: read
  pull-requests: write

# Runs of one pull request take turns, so that each continues from the store of the last.
concurrency:
  group: geode-${{ github.event.pull_request.number }}

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          # HEAD merges the pull request into its base. Its first parent is the champion.
          fetch-depth: 2

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - run: pip install -r evals/requirements.txt

      # The store of the last push. Its audits of the champion are reused for 24 hours.
      - uses: actions/cache/restore@v5
        with:
          path: .geode
          key: geode-${{ github.event.pull_request.number }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: geode-${{ github.event.pull_request.number }}-

      # No audit starts after 40 minutes. The timeout leaves time to finish and save the last ones.
      # Give it every key that your agent and your models need.
      # With exec, cancelling the job signals pytest and not the shell.
      - name: Gate
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          exec pytest-geode gate -n 4 --geode-champion "git:HEAD^1" --geode-max-minutes 40
          --junitxml geode-results/junit.xml --geode-html geode-results/report.html
          --geode-markdown geode-results/summary.md

      # Plain actions/cache saves only after a success, and would lose a failed gate's audits.
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: .geode
          key: geode-${{ github.event.pull_request.number }}-${{ github.run_id }}-${{ github.run_attempt }}

      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: geode-${{ github.run_attempt }}
          include-hidden-files: true
          path: |
            geode-results
            .geode/audits.sqlite*

      # Every ending gets a comment, so that an earlier "accepted" is never the last word.
      - name: Comment
        if: always() && github.event.pull_request.head.repo.full_name == github.repository
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
          PULL: ${{ github.event.pull_request.html_url }}
        run: |
          mkdir -p geode-results
          [ -f geode-results/summary.md ] ||
            echo "## ⚠️ pytest-geode: no verdict. See the job's log." > geode-results/summary.md
          gh pr comment "$PULL" --body-file geode-results/summary.md
