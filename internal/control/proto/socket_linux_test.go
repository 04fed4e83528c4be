package proto

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func socketPair(t *testing.T) (client, daemon int) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	t.Cleanup(func() { CloseAll(ends[:]...) })
	return ends[0], ends[1]
}

func TestAPathMayBeLongerThanASocketAddress(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200))
	check(t, os.Mkdir(dir, 0o700))
	listener, err := Listen(dir + "/s")
	check(t, err)
	client, err := Dial(dir + "/s")
	check(t, err)
	accepted, _, err := unix.Accept(listener)
	check(t, err)
	CloseAll(listener, client, accepted)
}

func TestExchangeTakesAReplyApart(t *testing.T) {
	client, daemon := socketPair(t)
	check(t, Send(daemon, append(abi.Bytes(&Reply{Errno: 5, Length: 4}), "datatext"...), daemon))
	answer, err := Exchange(client, Request{Op: OpWrite, File: 7}, []byte("payload"))
	check(t, err)
	defer CloseAll(answer.FDs...)
	if answer.Errno != 5 || string(answer.Data) != "data" || answer.Text != "text" || len(answer.FDs) != 1 {
		t.Errorf("the reply was %+v", answer)
	}
	message, _, err := Receive(daemon, make([]byte, MaxMessage))
	check(t, err)
	if abi.Decode[Request](message).File != 7 || string(message[abi.Size[Request]():]) != "payload" {
		t.Errorf("the request was %q", message)
	}
}

func TestExchangeRefusesAReplyShorterThanItsLength(t *testing.T) {
	client, daemon := socketPair(t)
	check(t, Send(daemon, abi.Bytes(&Reply{Length: 1})))
	if _, err := Exchange(client, Request{}, nil); !errors.Is(err, unix.EPROTO) {
		t.Errorf("got %v", err)
	}
}

func TestReceiveSaysWhatIsWrong(t *testing.T) {
	client, daemon := socketPair(t)
	check(t, Send(client, []byte("too long")))
	check(t, Send(client, []byte("x"), client, client, client))
	check(t, unix.Shutdown(client, unix.SHUT_WR))
	for _, want := range []error{unix.EMSGSIZE, ErrTooManyFDs, unix.ECONNRESET} {
		if _, fds, err := Receive(daemon, make([]byte, 4)); !errors.Is(err, want) || fds != nil {
			t.Errorf("got %v with descriptors %v, want %v", err, fds, want)
		}
	}
}

// Released clients map the bell at the start of the shared pages, and name requests by these numbers.
func TestVersionOneStaysAsItWas(t *testing.T) {
	var shared Shared
	if abi.Address(abi.Bytes(&shared.Bell)) != abi.Address(abi.Bytes(&shared)) || OpRefusedQP != 12 {
		t.Error("the bell has moved, or a request has been renumbered")
	}
}
