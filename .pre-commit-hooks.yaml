- id: torchlint
  name: torchlint
  description: Find device, optimizer and checkpoint bugs in PyTorch code.
  entry: torchlint check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: torchlint-fix
  name: torchlint (fix)
  description: Find device, optimizer and checkpoint bugs in PyTorch code, and apply the safe fixes.
  entry: torchlint check --force-exclude --fix
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
