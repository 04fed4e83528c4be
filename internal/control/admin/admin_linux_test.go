package admin

import (
	"errors"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	echo   Method[string, string] = "echo"
	repeat Method[int, string]    = "repeat"
	follow Method[string, Empty]  = "follow"
)

// connect returns a client's end, and a channel that closes when the daemon's has ended.
func connect(t *testing.T, mux Mux) (*Conn, <-chan struct{}) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	conn, ended := newConn(fds[0]), make(chan struct{})
	go func() {
		defer close(ended)
		NewSession(fds[1]).Serve(mux)
	}()
	t.Cleanup(func() {
		_ = conn.Close()
		<-ended
	})
	return conn, ended
}

func testMux() Mux {
	mux := Mux{}
	echo.Handle(mux, func(_ *Session, text string) (string, error) {
		if text == "" {
			return "", errors.New("nothing to echo")
		}
		return text, nil
	})
	repeat.Handle(mux, func(_ *Session, n int) (string, error) { return strings.Repeat("x", n), nil })
	return mux
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestConcurrentCallsGetTheirOwnAnswers(t *testing.T) {
	conn, _ := connect(t, testMux())
	var callers sync.WaitGroup
	for _, length := range []int{1, chunk - 1, chunk, 3 * chunk, maxRequest / 2} {
		callers.Go(func() {
			text := strings.Repeat("\n", length/2) + "."
			if got, err := echo.Call(conn, text); err != nil || got != text {
				t.Errorf("an echo of %d bytes gave %d, and %v", len(text), len(got), err)
			}
		})
	}
	callers.Wait()
}

func TestRefusalsLeaveTheConnectionUsable(t *testing.T) {
	conn, _ := connect(t, testMux())
	_, err := echo.Call(conn, "")
	wantError(t, err, "nothing to echo")
	_, err = Method[Empty, Empty]("later").Call(conn, Empty{})
	wantError(t, err, `does not know the request "later"`)
	_, err = Method[int, string](echo).Call(conn, 7)
	wantError(t, err, "cannot unmarshal number")
	if got, err := echo.Call(conn, "still here"); got != "still here" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestOnlyRequestsAreLimited(t *testing.T) {
	conn, ended := connect(t, testMux())
	if got, err := repeat.Call(conn, 2*maxRequest); len(got) != 2*maxRequest {
		t.Errorf("got %d bytes, and %v", len(got), err)
	}
	_, err := echo.Call(conn, strings.Repeat("x", 2*maxRequest))
	wantError(t, err, "the daemon has gone")
	<-ended
}

func TestGarbageEndsTheSession(t *testing.T) {
	conn, ended := connect(t, testMux())
	if _, err := io.WriteString(conn, "{not JSON\n"); err != nil {
		t.Fatal(err)
	}
	<-ended
	_, err := echo.Call(conn, "x")
	wantError(t, err, "the daemon has gone")
}

func TestStreamFollowsItsResponseUntilTheClientLeaves(t *testing.T) {
	mux, order := Mux{}, ""
	follow.Handle(mux, func(s *Session, text string) (Empty, error) {
		s.OnClose(func() { order += "closed" })
		s.Stream(func(w io.Writer, gone <-chan struct{}) {
			_, _ = io.WriteString(w, text)
			<-gone
			order += "gone, "
		})
		return Empty{}, nil
	})
	conn, ended := connect(t, mux)
	if _, err := follow.Call(conn, "bytes"); err != nil {
		t.Fatal(err)
	}
	got := make([]byte, len("bytes"))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != "bytes" {
		t.Errorf("the stream has %q, %v", got, err)
	}
	_ = conn.Close()
	<-ended
	if order != "gone, closed" {
		t.Errorf("the session went: %s", order)
	}
}

func TestDialNamesTheMissingSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "none.sock")
	_, err := Dial(path)
	wantError(t, err, path)
	if !errors.Is(err, unix.ENOENT) {
		t.Errorf("%v is not ENOENT", err)
	}
}
