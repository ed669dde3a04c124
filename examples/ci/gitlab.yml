# Put the models' keys in masked CI/CD variables.
geode:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  timeout: 90m
  # Runs of one merge request take turns, so that each continues from the store of the last.
  resource_group: geode-$CI_MERGE_REQUEST_IID
  # The store of the last push. Its audits of the champion are reused for 24 hours.
  cache:
    key: geode-$CI_MERGE_REQUEST_IID
    paths: [.geode/]
    when: always # the default would lose a failed gate's audits
  script:
    - pip install -r evals/requirements.txt
    # The champion is the target's tip in a merged-results pipeline, and else the branch's base.
    - CHAMPION="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    - git fetch origin "$CHAMPION"
    # No audit starts after 40 minutes. The timeout leaves time to finish and save the last ones.
    - >-
      pytest-geode gate -n 4 --geode-champion "git:$CHAMPION" --geode-max-minutes 40
      --junitxml geode-results/junit.xml --geode-html geode-results/report.html
      --geode-markdown geode-results/summary.md
  artifacts:
    when: always
    paths: [geode-results/, .geode/audits.sqlite*]
    reports:
      junit: geode-results/junit.xml
