//go:build linux && apps

package apps

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func buildJob(h *harness.Host) string {
	flags := h.Command("mpicc", "--showme").Check().Stdout
	return h.CompileC("testdata/mpi.c", strings.Fields(flags)[1:]...)
}

// mpirun describes a job over UCX, which Open MPI picks by itself only for mlx5 devices.
func mpirun(t *testing.T, h *harness.Host, args ...string) harness.Command {
	t.Helper()
	return mpirunOver(t, h, ucxTransports, args...)
}

func mpirunOver(t *testing.T, h *harness.Host, transports string, args ...string) harness.Command {
	t.Helper()
	harness.ReserveCPUs(t)
	return h.Run("mpirun", "--oversubscribe", "--mca", "pml", "ucx", "--mca", "osc", "ucx", "--mca", "btl", "self",
		"-x", transports).Args(args...)
}

func checkJob(t *testing.T, job harness.Command) {
	t.Helper()
	mustNotWarn(t, job.Check().MustContain("4 ranks checked their results"))
}

// ringPackets is fewer than the job's largest messages take at the largest MTU.
const ringPackets = 500

func TestOpenMPI(t *testing.T) {
	harness.ForDevices(t, ucxNeeds, func(t *testing.T, d harness.Device) {
		h, daemon := newMachine(t)
		checkJob(t, mpirun(t, h, "-np", "4", buildJob(h)).With("--only", d.Name))
		daemon.MustHaveCarried(d.Name, 4*ringPackets)
	})
}

// remoteShell stands in for ssh: it hands the command to the other host through a named pipe.
const remoteShell = `#!/bin/sh
shift
echo "$*" >%q
`

func TestOpenMPIAcrossTwoMachines(t *testing.T) {
	const farAddress = "10.9.0.2"
	near, far := harness.NewIsolated(t), harness.NewIsolated(t)
	harness.Join(near, far, "eth0", 9000)
	near.AddAddresses("eth0", address+"/24")
	far.AddAddresses("eth0", farAddress+"/24")
	daemons := []*harness.Daemon{
		near.Serve("--device", "rxe,link=udp,addr="+address),
		far.Serve("--device", "rxe,link=udp,addr="+farAddress),
	}

	near.Setenv("SHELL=/bin/sh") // or mpirun looks at nobody's
	commands := far.Path("commands")
	far.Command("mkfifo", commands).Check()
	sshd := far.Run("sh", commands).Start()
	ssh := near.Install(near.WriteFile("remote-shell", fmt.Appendf(nil, remoteShell, commands)))
	checkJob(t, mpirun(t, near, "--mca", "plm_rsh_agent", ssh, "--leave-session-attached",
		"--mca", "mpi_yield_when_idle", "1", "--bind-to", "none",
		"--host", address+":2,"+farAddress+":2", buildJob(near)))
	mustNotWarn(t, sshd.Wait().MustSucceed().MustBeQuiet())
	for _, daemon := range daemons {
		sent, received := daemon.Counter("rxe0", "packets_sent"), daemon.Counter("rxe0", "packets_received")
		if min(sent, received) < ringPackets {
			t.Errorf("a device sent %d packets and received %d", sent, received)
		}
	}
}
