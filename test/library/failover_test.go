//go:build linux

package library_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestFailoverOutlivesAKilledServer(t *testing.T) {
	const first, second = "127.0.0.1:7471", "127.0.0.1:7472"
	h := harness.New(t)
	program := h.BuildGo("examples/failover")
	serve := func(address, device string) *harness.Process {
		server := h.Run(program, "serve", address).With("--only", device).Start()
		server.AwaitOutput("listening")
		return server
	}
	doomed := serve(first, "mlx4_0")
	serve(second, "erdma_0")

	pipe := h.Path("lines")
	if err := syscall.Mkfifo(pipe, 0o644); err != nil {
		t.Fatal(err)
	}
	lines, err := os.OpenFile(pipe, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer lines.Close()
	client := h.Run("sh", "-c", `exec "$@" <"$0"`, pipe, program, "ask", first, second).
		With("--strict", "--require-traffic").Start()

	fmt.Fprintln(lines, "one")
	client.AwaitOutput(first + ": ONE")
	if err := syscall.Kill(doomed.ProgramPid("failover"), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	doomed.Wait()
	fmt.Fprintln(lines, "two")
	client.AwaitOutput(second + ": TWO")
	lines.Close()
	client.Wait().MustExit(0)
}
