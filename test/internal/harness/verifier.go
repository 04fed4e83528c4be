//go:build linux

package harness

import (
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

// BuildVerifier compiles test/verifier, installs it and returns its path.
func (h *Host) BuildVerifier() string {
	h.t.Helper()
	sources, err := filepath.Glob(filepath.Join(Root(h.t), "test", "verifier", "*.c"))
	must(h.t, err)
	return h.compileC("verifier", sources)
}

// Verifier describes both ends of the verifier on this host. They check every
// completion and every byte. The options are listed in test/verifier/main.c.
func (h *Host) Verifier(options ...string) Pair {
	h.t.Helper()
	return VerifierBetween(h, h, "127.0.0.1", options...)
}

// VerifierBetween is [Host.Verifier] for two hosts. The server listens on
// address, and each end uses the GID of its side of that TCP connection.
func VerifierBetween(server, client *Host, address string, options ...string) Pair {
	server.t.Helper()
	port := FreePort(server.t)
	return Pair{
		Server: server.Run(server.BuildVerifier()).Args(options...).Args("-p", port.String(), "--listen", address),
		Client: client.Run(client.BuildVerifier()).Args(options...).Args("-p", port.String(), address),
		Ready:  ListeningTCP(port),
	}
}

// verifierRunning is what each end of the verifier prints once data has moved both ways.
const verifierRunning = "running on "

// Traffic is a pair of verifiers that runs until it is told to finish.
type Traffic struct{ Server, Client *Process }

// Endless starts a pair from [Host.Verifier], and returns once data has moved.
func (p Pair) Endless() Traffic {
	p.Server.host.t.Helper()
	endless := []string{"--rounds", "1", "--seconds", "1000000"}
	p.Server, p.Client = p.Server.Args(endless...), p.Client.Args(endless...)
	server, client := p.Start()
	server.AwaitOutput(verifierRunning)
	client.AwaitOutput(verifierRunning)
	return Traffic{server, client}
}

// Finish ends the traffic after its current round. Both ends must have found nothing wrong.
func (tr Traffic) Finish() (server, client Result) {
	tr.Server.t.Helper()
	for _, pid := range []int{tr.Server.ProgramPid("verifier"), tr.Client.ProgramPid("verifier")} {
		must(tr.Server.t, syscall.Kill(pid, syscall.SIGUSR1))
	}
	return tr.Server.Wait().MustSucceed(), tr.Client.Wait().MustSucceed()
}

var verifierSummary = regexp.MustCompile(`(?m)^verified (\d+) requests, (\d+) bytes, .*:(.*)$`)

// Verified returns what one end of the verifier initiated and checked: a count
// for each operation that it used, and the totals "requests" and "bytes".
func (r Result) Verified() map[string]uint64 {
	r.process.t.Helper()
	match := verifierSummary.FindStringSubmatch(r.Stdout)
	if match == nil {
		r.fail("should have printed the verifier's summary")
	}
	counts := map[string]uint64{}
	for _, field := range append(strings.Fields(match[3]), "requests="+match[1], "bytes="+match[2]) {
		name, value, _ := strings.Cut(field, "=")
		n, err := strconv.ParseUint(value, 10, 64)
		must(r.process.t, err)
		counts[name] = n
	}
	return counts
}
