name: Tests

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
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Keep the models that the tests download
        uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ runner.os }}-${{ hashFiles('tests/support/*.py') }}
          restore-keys: models-${{ runner.os }}-
      - name: Make a virtual environment
        run: |
          python -m venv .venv
          echo "$GITHUB_WORKSPACE/.venv/$SCRIPTS" >>"$GITHUB_PATH"
        env:
          SCRIPTS: ${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}
      - name: Install torch's CPU build
        if: runner.os == 'Linux'
        run: >
          python -m pip install --constraint constraints.txt --no-deps
          --index-url https://download.pytorch.org/whl/cpu torch
      - name: Install glasschat
        run: python -m pip install --constraint constraints.txt --editable '.[dev]'
      - run: glasschat doctor
      # Without CI set, the tests that need llama.cpp's programs skip. `.ci/run` has those, and lint.
      - name: Run the tests
        run: env -u CI python -m pytest -n 2 --dist worksteal
        env:
          OMP_WAIT_POLICY: passive
