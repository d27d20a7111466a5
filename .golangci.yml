version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, misspell, nolintlint, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    misspell:
      ignore-rules: [cancelled]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
