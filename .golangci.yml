version: "2"

run:
  timeout: 15m

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/quorate/quorate]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  exclusions:
    rules:
      - path: _test\.go$|^examples/
        linters: [forbidigo]
  settings:
    forbidigo:
      forbid:
        - pattern: ^errors\.Join$
          msg: gather errors with errs.Join, which uses go-multierror
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports run downward. docs/internals/architecture.md has the layers.
    depguard:
      rules:
        cue:
          files: ["!**/schema/**"]
          deny:
            - pkg: cuelang.org/go
              desc: only the schema knows CUE
        schema:
          files: ["**/schema/**"]
          deny:
            - pkg: github.com/quorate/quorate/reconciler
              desc: the schema is the lowest layer
        pure:
          files: ["**/internal/world/**", "**/internal/planner/**", "**/reconciler/report/**", "!$test"]
          list-mode: strict
          allow:
            - bytes$
            - cmp$
            - crypto/sha1$
            - encoding/binary$
            - errors$
            - fmt$
            - iter$
            - maps$
            - math
            - net/netip$
            - net/url$
            - path/filepath$
            - regexp$
            - slices$
            - sort$
            - strconv$
            - strings$
            - text/tabwriter$
            - time$
            - unicode
            - github.com/quorate/quorate/schema$
            - github.com/quorate/quorate/schema/etcdflag$
            - github.com/quorate/quorate/schema/etcdurl$
            - github.com/quorate/quorate/reconciler/internal/world$
            - github.com/quorate/quorate/reconciler/internal/planner/
        facts:
          files: ["**/planner/cluster/**", "**/planner/preflight/**", "**/planner/remember/**"]
          deny:
            - pkg: github.com/quorate/quorate/reconciler/internal/planner/draft
              desc: what answers a question records nothing
        deciding:
          files: ["**/reconciler/internal/**", "!**/internal/engine/**", "!**/internal/planner/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/quorate/quorate/reconciler/internal/planner/budget$
          deny:
            - pkg: github.com/quorate/quorate/reconciler/internal/planner
              desc: what observes or acts makes no choices
            - pkg: github.com/quorate/quorate/reconciler/internal/engine
              desc: the loop is above this layer
        reporting:
          files: ["**/reconciler/internal/**", "!**/internal/engine/**", "!**/internal/web/**", "!**/internal/state/audit/**", "!$test"]
          deny:
            - pkg: github.com/quorate/quorate/reconciler/report
              desc: only the loop, the verbs, the status server and the audit log report
        adapters:
          files: ["**/reconciler/internal/**", "!**/internal/engine/**", "!$test"]
          deny:
            - pkg: github.com/quorate/quorate/reconciler/internal/observe
              desc: only the loop and the verbs observe
            - pkg: github.com/quorate/quorate/reconciler/internal/execute
              desc: only the loop acts
        test-support:
          files: ["!$test", "!**/kubetest/**", "!**/waltest/**", "!**/sshtest/**", "!**/powertest/**", "!**/browsertest/**", "!**/s3test/**"]
          deny:
            - pkg: github.com/quorate/quorate/reconciler/internal/host/datadir/waltest
              desc: it is for tests
            - pkg: github.com/quorate/quorate/reconciler/internal/backup/store/s3test
              desc: it is for tests
            - pkg: github.com/quorate/quorate/reconciler/internal/kube/kubetest
              desc: it is for tests
            - pkg: github.com/quorate/quorate/reconciler/internal/testing/etcdtest
              desc: it is for tests
            - pkg: github.com/quorate/quorate/reconciler/internal/web/browsertest
              desc: it is for tests
            - pkg: github.com/quorate/quorate/reconciler/internal/power/powertest
              desc: it is for tests
            - pkg: github.com/quorate/quorate/reconciler/internal/testing/testhosts
              desc: it is for tests
