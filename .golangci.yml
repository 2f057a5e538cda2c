version: "2"

run:
  build-tags: [soak]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - dupl
    - durationcheck
    - errname
    - errorlint
    - funlen
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - modernize
    - nolintlint
    - reassign
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    funlen: {lines: 80, statements: 50}
    gocognit: {min-complexity: 30}
    nolintlint: {require-explanation: true, require-specific: true}
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allow-types-before: "*testing.T,*testing.B,testing.TB,testenv.T"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: file-length-limit
          arguments: [{max: 450}]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming
    depguard:
      rules:
        product:
          list-mode: lax
          files: ["!$test", "!${config-path}/e2e/**", "!${config-path}/**/*test/*.go"]
          deny:
            - pkg: github.com/ratewatch/ratewatch/internal/testenv
              desc: only tests and the demo start programs
        counters:
          list-mode: lax
          files: ["${config-path}/counters/**", "!$test"]
          allow:
            - github.com/ratewatch/ratewatch/internal
            - github.com/ratewatch/ratewatch/counters
          deny: &ours
            - pkg: github.com/ratewatch/ratewatch
              desc: imports run one way; see docs/architecture.md
        rules:
          list-mode: lax
          files: ["${config-path}/rules/**", "!$test"]
          allow:
            - github.com/ratewatch/ratewatch/internal
            - github.com/ratewatch/ratewatch/counters
            - github.com/ratewatch/ratewatch/rules
          deny: *ours
        filter:
          list-mode: lax
          files: ["${config-path}/filter/**", "!$test"]
          allow:
            - github.com/ratewatch/ratewatch/internal
            - github.com/ratewatch/ratewatch/rules
            - github.com/ratewatch/ratewatch/filter
          deny: *ours
        dispatch:
          list-mode: lax
          files: ["${config-path}/dispatch/**", "!$test"]
          allow:
            - github.com/ratewatch/ratewatch/internal
            - github.com/ratewatch/ratewatch/dispatch
          deny: *ours
        alerts:
          list-mode: lax
          files: ["${config-path}/alerts/**", "!${config-path}/alerts/backtest/**", "!$test"]
          allow:
            - github.com/ratewatch/ratewatch/internal
            - github.com/ratewatch/ratewatch/rules
            - github.com/ratewatch/ratewatch/dispatch
            - github.com/ratewatch/ratewatch/alerts
          deny: *ours
        backtest:
          list-mode: lax
          files: ["${config-path}/alerts/backtest/**", "!$test"]
          allow:
            - github.com/ratewatch/ratewatch/internal
            - github.com/ratewatch/ratewatch/rules
            - github.com/ratewatch/ratewatch/filter
            - github.com/ratewatch/ratewatch/dispatch
            - github.com/ratewatch/ratewatch/alerts
          deny: *ours
        envoy:
          list-mode: lax
          files: ["${config-path}/envoy/**", "!$test"]
          allow:
            - github.com/ratewatch/ratewatch/internal
            - github.com/ratewatch/ratewatch/rules
            - github.com/ratewatch/ratewatch/filter
            - github.com/ratewatch/ratewatch/envoy
          deny: *ours
        server:
          list-mode: lax
          files: ["${config-path}/server/**", "!$test"]
          allow:
            - github.com/ratewatch/ratewatch/internal
            - github.com/ratewatch/ratewatch/counters
            - github.com/ratewatch/ratewatch/rules
            - github.com/ratewatch/ratewatch/filter
            - github.com/ratewatch/ratewatch/dispatch
            - github.com/ratewatch/ratewatch/alerts
            - github.com/ratewatch/ratewatch/server
          deny: *ours
        internal:
          list-mode: lax
          files: ["${config-path}/internal/**", "!$test"]
          allow:
            - github.com/ratewatch/ratewatch/internal
          deny: *ours
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [funlen, gocognit, dupl, bodyclose]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
