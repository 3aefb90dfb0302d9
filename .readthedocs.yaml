version: 2
build:
  os: ubuntu-24.04
  tools:
    python: "3.12"
  jobs:
    build:
      html:
        - make docs
        - mkdir -p $READTHEDOCS_OUTPUT
        - mv build/docs/html $READTHEDOCS_OUTPUT/html
