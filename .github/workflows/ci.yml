name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # .ci/run installs Debian's packages as root, and the tests cut themselves off in network namespaces.
    container:
      image: python:3.11-bookworm
      options: --privileged --shm-size 4g
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
