version: "2"

run:
  tests: true
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - gocyclo
    - intrange
    - makezero
    - mirror
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # The layers of docs/architecture.md.
    depguard:
      rules:
        portable:
          files:
            - "**/internal/{abi,clock,cm,core,device,doorbell,ib,memory,model,nldev,node,objects,transport,uverbs}/**"
            - "**/internal/link/*.go"
            - "**/internal/link/{capture,ethernet,fault}/**"
            - "**/internal/observe/diagnosis/**"
            - "**/internal/host/inproc/**"
            - "**/emulator/report/**"
            - "**/queue/**"
            - "**/wire/**"
            - "!$test"
          deny:
            - {pkg: golang.org/x/sys, desc: only the Linux host makes system calls}
            - {pkg: crypto/rand, desc: randomness comes from the seed}
            - {pkg: github.com/rxed-project/rxed/internal/host/linux, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/attach, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/control/admin, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/link/udp, desc: links are passed in}
            - {pkg: github.com/rxed-project/rxed/internal/link/tap, desc: links are passed in}
            - {pkg: github.com/rxed-project/rxed/internal/link/hostnet, desc: links are passed in}
            - {pkg: github.com/rxed-project/rxed/verbs, desc: it lies above this package}
        objects:
          files:
            - "**/internal/{objects,cm,node,doorbell}/**"
            - "!$test"
          deny:
            - {pkg: github.com/rxed-project/rxed/internal/core, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/uverbs, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/host, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/model, desc: a model is known by its interface and its profile}
        models:
          files:
            - "**/internal/{device,model}/**"
            - "!$test"
          deny:
            - {pkg: github.com/rxed-project/rxed/internal/core, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/uverbs, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/objects, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/cm, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/node, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/host, desc: it lies above this package}
        transport:
          files:
            - "**/internal/{transport,link/fault}/**"
            - "**/internal/link/*.go"
            - "!$test"
          deny:
            - {pkg: github.com/rxed-project/rxed/internal/core, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/uverbs, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/objects, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/cm, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/node, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/host, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/device, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/doorbell, desc: it lies above this package}
            - {pkg: github.com/rxed-project/rxed/internal/model, desc: it lies above this package}
        codecs:
          files:
            - "**/internal/{nldev,uverbs}/**"
            - "!$test"
          deny:
            - {pkg: github.com/rxed-project/rxed/internal/transport, desc: a codec reaches it through package objects}
            - {pkg: github.com/rxed-project/rxed/internal/model, desc: a codec reaches it through package objects}
            - {pkg: github.com/rxed-project/rxed/internal/doorbell, desc: a codec reaches it through package objects}
        wire:
          files:
            - "**/wire/**"
            - "!$test"
          deny:
            - {pkg: github.com/rxed-project/rxed/internal, desc: the wire format stands alone}
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', msg: the core takes its time from its clock}
        - {pattern: '^rand\.(N|Int\w*|Uint\w*|Float\w+|\w+Float64|Perm|Shuffle)$', pkg: '^math/rand', msg: the core takes its randomness from its seed}
        - {pattern: '^(os\.(Getenv|Hostname|Getpid|Open\w*|ReadFile)|net\.Interface\w+)$', msg: the host tells the core about the machine}
    errcheck:
      exclude-functions:
        # Nothing can be done when releasing a descriptor or printing fails.
        - (io.Closer).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - (*os.File).Close
        - golang.org/x/sys/unix.Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocyclo:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming
          arguments: [[QPS], []] # QPs are queue pairs, not queries per second.
  exclusions:
    rules:
      - linters: [forbidigo]
        path-except: '^internal/(cm|core|device|doorbell|ib|memory|model|nldev|node|objects|transport|uverbs|link/(capture|ethernet|fault))/|^internal/link/\w+\.go$'
      - linters: [forbidigo]
        path: '_test\.go$'
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(\)( //.*)?$'
      # cgo writes "0 == 0" around a call that takes an address.
      - linters: [gocritic]
        path: '^verbs/internal/libibverbs/'
        text: dupSubExpr
      # Like errnos, statuses and refusals are errors that go by the names of the field.
      - linters: [errname]
        text: '`(Status\w+|Refusal)`'

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
