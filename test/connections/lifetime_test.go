//go:build linux

package connections_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func TestManyConnectionsLeaveNothingBehind(t *testing.T) {
	s := serve(harness.New(t))
	many := s.Run(s.CompileC("testdata/many.c"))
	mappings := s.daemon.SharedMappings()
	server := many.Args("serve", "7471").Start()
	server.AwaitOutput("listening")
	many.Args("cycle", "7471", "1").Check()
	server.AwaitOutput("1 ended")
	files := s.daemon.OpenFiles()

	// Waiting for each step bounds a stall, and not the whole, which may take minutes on a busy machine.
	cycles := many.Args("cycle", "7471", "1000").Start()
	for ended := 21; ended <= 1001; ended += 20 {
		server.AwaitOutput(fmt.Sprintf("\n%d ended, at most 1 at once", ended))
	}
	cycles.Wait().MustSucceed().MustBeQuiet()
	many.Args("crowd", "7471", "500").Check()
	server.AwaitOutput("1501 ended, at most 500 at once")
	s.daemon.Await("the daemon to have no more descriptors than before",
		func() bool { return s.daemon.OpenFiles() <= files })
	var left struct{ Objects map[string]int }
	if clients := s.daemon.Status().Clients; len(clients) != 1 || json.Unmarshal(clients[0], &left) != nil ||
		left.Objects["cm_id"] != 1 || left.Objects["qp"] != 0 {
		t.Errorf("want the server alone, with its listener and no QP: %s", clients)
	}

	server.Signal(syscall.SIGTERM)
	server.Wait().MustBeQuiet()
	s.daemon.AwaitNoClients()
	if listeners := s.daemon.Status().Listeners; len(listeners) != 0 {
		t.Errorf("the listeners %v are left", listeners)
	}
	s.daemon.Await("the daemon to unmap what it shared", func() bool { return s.daemon.SharedMappings() == mappings })
}

func TestKilledPeerIsDisconnected(t *testing.T) {
	s := serve(harness.New(t))
	many := s.Run(s.CompileC("testdata/many.c"))
	server := many.Args("serve", "7471").Start()
	server.AwaitOutput("listening")
	client := many.Args("hold", "7471").Start()
	client.AwaitOutput("connected")
	client.Kill()
	server.AwaitOutput("1 ended")
}

func TestEventDescriptor(t *testing.T) {
	s := serve(harness.New(t))
	s.Run(s.CompileC("testdata/descriptor.c"), strconv.Itoa(s.daemon.Pid())).Check()
}

func TestFailuresAreExplained(t *testing.T) {
	s := serve(harness.NewIsolated(t))
	s.Run("rping", "-c", "-a", "127.0.0.1").Result().MustFail().
		MustContain("RDMA_CM_EVENT_REJECTED, error 8",
			"the connection to 127.0.0.1:7174 was rejected: nothing listens on that port")
	s.Run("udaddy", "-s", "127.0.0.1").Result().MustFail().
		MustContain("RDMA_CM_EVENT_UNREACHABLE, error: 1",
			"the datagram service at 127.0.0.1:7174 is unreachable: nothing listens")
	s.Run("rping", "-c", "-a", "10.9.0.9").Result().MustFail().
		MustContain("RDMA_CM_EVENT_ADDR_ERROR",
			"10.9.0.9 cannot be resolved: no device of this daemon has that address")
	s.Run("rping", "-s", "-a", "10.9.0.9").Result().MustFail().
		MustContain("rdma_bind_addr: no device of this run has the address 10.9.0.9")
}

func TestCaptureHoldsBothDirections(t *testing.T) {
	s := serve(harness.New(t))
	pair := s.pair(t, s.Run("rdma_server").With("--pcap", s.Path("server.pcap")), s.Run("rdma_client").
		With("--pcap", s.Path("client.pcap")))
	pair.Succeed()
	for _, file := range []string{"server.pcap", "client.pcap"} {
		s.Command("tshark", "-r", file, "-Y", "infiniband.mad").Check().
			MustMatch(`(?s)CM: ConnectRequest.*CM: ConnectReply.*CM: ReadyToUse.*CM: DisconnectRequest`)
	}
}
