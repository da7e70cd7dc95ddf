name: torchlint
description: Check PyTorch code for device, optimizer and checkpoint errors, and annotate the lines that cause them
branding:
  icon: check-circle
  color: orange

inputs:
  paths:
    description: The files and folders to check, one on each line
    default: "."
  args:
    description: More options for `torchlint check`, with spaces between
    default: ""
  baseline:
    description: A file from `--write-baseline`, whose findings are left out
    default: ""
  sarif-file:
    description: Also write the findings to this file, for code scanning
    default: ""
  summary:
    description: Whether to list all findings in the job's summary
    default: "true"
  python:
    description: The interpreter that runs torchlint, 3.10 or later
    default: python3

runs:
  using: composite
  steps:
    # An environment of its own leaves the job's packages as they are.
    - name: Install torchlint
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/torchlint"
        scripts=$([ "$RUNNER_OS" = Windows ] && echo Scripts || echo bin)
        "$RUNNER_TEMP/torchlint/$scripts/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH"

    # Inputs reach the script as variables, so the shell never reads them as code.
    - name: Check
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        ARGS: ${{ inputs.args }}
        BASELINE: ${{ inputs.baseline }}
        SARIF_FILE: ${{ inputs.sarif-file }}
        SUMMARY: ${{ inputs.summary }}
      run: |
        scripts=$([ "$RUNNER_OS" = Windows ] && echo Scripts || echo bin)
        command=("$RUNNER_TEMP/torchlint/$scripts/torchlint" check)
        set -f
        for word in $ARGS; do command+=("$word"); done
        if [ -n "$BASELINE" ]; then command+=(--baseline "$BASELINE"); fi
        paths=(--)
        while IFS= read -r path; do
          if [ -n "$path" ]; then paths+=("$path"); fi
        done <<< "$PATHS"
        # The last run tells of any error, and gives the status. The cache answers all but the first.
        write() { "${command[@]}" --quiet --output-format "$1" --output-file "$2" "${paths[@]}" || true; }
        if [ -n "$SARIF_FILE" ]; then write sarif "$SARIF_FILE"; fi
        if [ "$SUMMARY" != false ]; then write github-summary "$GITHUB_STEP_SUMMARY"; fi
        "${command[@]}" --output-format github "${paths[@]}"
