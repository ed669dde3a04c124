# Put the models' keys in masked CI/CD variables.
geode:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  timeout: 60m
  # Runs of one merge request take turns, so that each continues from the store of the last.
  resource_group: geode-$CI_MERGE_REQUEST_IID
  cache:
    key: geode-$CI_MERGE_REQUEST_IID
    paths: [.geode/]
    when: always # the default would lose a failed gate's audits
  script:
    - pip install -r evals/requirements.txt
    # The champion is the commit that this branch grew from, so both arms have the same past.
    - git fetch origin "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    # It starts no audit after 40 minutes, which leaves time to save the store.
    - >-
      pytest evals/ -n 8 --geode-champion "git:$CI_MERGE_REQUEST_DIFF_BASE_SHA" --geode-max-minutes 40
      --junitxml geode-results/junit.xml --geode-html geode-results/report.html
      --geode-markdown geode-results/summary.md
  artifacts:
    when: always
    paths: [geode-results/, .geode/audits.sqlite*]
    reports:
      junit: geode-results/junit.xml
