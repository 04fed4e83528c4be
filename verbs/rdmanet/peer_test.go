package rdmanet_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
	"github.com/rxed-project/rxed/verbs/rdmanet"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// These tests speak the protocol by hand, from docs/streams.md.

var be = binary.BigEndian

const finished, closed, probe = 1, 2, 4

func greeting(version byte, ring verbs.RemoteBuffer) []byte {
	b := be.AppendUint64([]byte{'R', 'D', 'N', 'T', version, 0, 0, 0}, ring.Addr)
	return be.AppendUint32(be.AppendUint32(b, uint32(ring.Length)), uint32(ring.Key))
}

func message(flags, received uint32, written, read uint64) verbs.SendWR {
	b := be.AppendUint32(be.AppendUint32(nil, flags), received)
	return verbs.SendWR{Op: verbs.OpSend, Inline: be.AppendUint64(be.AppendUint64(b, written), read)}
}

// rawPeer is a dialler that does only what the test tells it.
type rawPeer struct {
	*cm.Conn
	// memory is its ring, and then room for one message.
	memory *verbs.MR
	theirs verbs.RemoteBuffer
}

func (w *world) dialRaw() *rawPeer {
	p := new(rawPeer)
	p.Conn = must(cm.Config{Host: w.client.Host, Prepare: func(c *cm.Conn) ([]byte, error) {
		p.memory = must(c.PD().AllocMR(smallBuffer+24, verbs.LocalWrite|verbs.RemoteWrite))
		return greeting(1, p.memory.Remote(0, smallBuffer)),
			c.QP().PostRecv(verbs.RecvWR{Local: p.memory.SGE(smallBuffer, 24)})
	}}.Dial(w.t.Context(), serverAddress))
	w.t.Cleanup(func() { _ = p.Close() })
	b := p.PrivateData()
	p.theirs = verbs.RemoteBuffer{Addr: be.Uint64(b[8:]), Key: verbs.Key(be.Uint32(b[20:]))}
	return p
}

func (p *rawPeer) post(requests ...verbs.SendWR) { must(0, p.QP().PostSend(requests...)) }

func write(text string, to verbs.RemoteBuffer) verbs.SendWR {
	return verbs.SendWR{Op: verbs.OpWrite, Inline: []byte(text), Remote: to}
}

func TestTheDocumentedFormat(t *testing.T) {
	inBubble(t, "rxe", func(t *testing.T, w *world) {
		l, peer := w.listen(), w.dialRaw()
		server := w.keep(l.Accept())
		must(server.Write([]byte("hi")))
		time.Sleep(time.Second)
		if n := must(peer.CQ().Poll(make([]verbs.Completion, 1))); n != 0 {
			t.Error("the listener sent before the dialler, which iWARP forbids")
		}
		peer.post(write("hello", peer.theirs), message(finished, 0, 5, 0))
		if got := string(must(io.ReadAll(server))); got != "hello" {
			t.Errorf("read %q", got)
		}
		for must(peer.CQ().Next(t.Context())).Op != verbs.OpRecv {
			continue
		}
		b := peer.memory.Bytes()
		if string(b[:2]) != "hi" || string(b[smallBuffer:]) != string(message(0, 1, 2, 0).Inline) {
			t.Errorf("the peer got %q and the message %x", b[:2], b[smallBuffer:])
		}
	})
}

func TestAPeerThatBreaksTheProtocolIsDisconnected(t *testing.T) {
	type requests = []verbs.SendWR
	withImmediate := message(0, 0, 0, 0)
	withImmediate.Op = verbs.OpSendImm
	for words, sent := range map[string]requests{
		"a message of 3 bytes":        {{Op: verbs.OpSend, Inline: []byte("GET")}},
		"other than a plain send":     {withImmediate},
		"the flags 0x8":               {message(8, 0, 0, 0)},
		"the flags 0x2":               {message(closed, 0, 0, 0)},
		"counts 1 messages, of 0":     {message(0, 1, 0, 0)},
		"to have read 1 bytes":        {message(0, 0, 0, 1)},
		"with room for 4096":          {message(0, 0, smallBuffer+1, 0)},
		"written 1 bytes, after 2":    {message(0, 0, 2, 0), message(0, 0, 1, 0)},
		"after the end of its stream": {message(finished, 0, 0, 0), message(finished, 0, 1, 0)},
	} {
		t.Run(words, func(t *testing.T) {
			inBubble(t, "rxe", func(t *testing.T, w *world) {
				w.server.BufferSize = smallBuffer
				l, peer := w.listen(), w.dialRaw()
				server := w.keep(l.Accept())
				peer.post(sent...)
				<-peer.Done()
				_, err := server.Write([]byte("x"))
				wantError(t, err, syscall.EPROTO, words)
			})
		})
	}
}

func TestAPeerReachesOnlyItsOwnRing(t *testing.T) {
	for name, request := range map[string]func(p, other *rawPeer) verbs.SendWR{
		"another connection's": func(_, other *rawPeer) verbs.SendWR { return write("x", other.theirs) },
		"past the end": func(p, _ *rawPeer) verbs.SendWR {
			return write("x", verbs.RemoteBuffer{Addr: p.theirs.Addr + smallBuffer, Key: p.theirs.Key})
		},
		"a read": func(p, _ *rawPeer) verbs.SendWR {
			return verbs.SendWR{Op: verbs.OpRead, Local: p.memory.SGE(0, 1), Remote: p.theirs}
		},
		"a long message": func(*rawPeer, *rawPeer) verbs.SendWR {
			return verbs.SendWR{Op: verbs.OpSend, Inline: make([]byte, 25)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachModel(t, func(t *testing.T, w *world) {
				w.server.BufferSize = smallBuffer
				l := w.listen()
				peer, server := w.dialRaw(), w.keep(l.Accept())
				other, othersServer := w.dialRaw(), w.keep(l.Accept())
				other.post(write("mine", other.theirs), message(finished, 0, 4, 0))
				time.Sleep(time.Second)

				peer.post(request(peer, other))
				if _, err := peer.CQ().Next(t.Context()); err == nil {
					t.Error("the request succeeded")
				}
				_, err := server.Read(make([]byte, 1))
				wantError(t, err, syscall.ECONNRESET, "")
				<-peer.Done()
				if got := string(must(io.ReadAll(othersServer))); got != "mine" {
					t.Errorf("the other connection read %q", got)
				}
			})
		})
	}
}

func TestAPeerThatGoesOrFallsSilent(t *testing.T) {
	inBubble(t, "rxe", func(t *testing.T, w *world) {
		l := w.listen()
		peer, server := w.dialRaw(), w.keep(l.Accept())
		peer.post(write("cut short", peer.theirs), message(0, 0, 9, 0))
		time.Sleep(time.Second)
		must(0, peer.Close())
		got, err := io.ReadAll(server)
		if wantError(t, err, syscall.ECONNRESET, ""); string(got) != "cut short" {
			t.Errorf("read %q", got)
		}

		// Its device acknowledges the probe, and it does not answer.
		peer, server = w.dialRaw(), w.keep(l.Accept())
		peer.post(message(0, 0, 0, 0))
		_, err = io.ReadAll(server)
		wantError(t, err, syscall.ETIMEDOUT, "the peer does not answer")
		if flags := be.Uint32(peer.memory.Bytes()[smallBuffer:]); flags != probe {
			t.Errorf("the peer's message has the flags %#x", flags)
		}
	})
}

func TestCloseDoesNotWaitForEver(t *testing.T) {
	inBubble(t, "rxe", func(t *testing.T, w *world) {
		l := w.listen()
		peer, server := w.dialRaw(), w.keep(l.Accept())
		must(0, server.Close())
		for start := time.Now(); time.Since(start) <= timeout; time.Sleep(time.Second) {
			peer.post(message(0, 0, 0, 0))
		}
		select {
		case <-peer.Done():
		default:
			t.Error("a peer that talks and never confirms keeps the connection")
		}
	})
}

func TestHandshakeErrorsNameTheirCause(t *testing.T) {
	inBubble(t, "rxe", func(t *testing.T, w *world) {
		_, err := w.dial()
		wantError(t, err, syscall.ECONNREFUSED, "dial rdma 192.0.2.1:7471: rejected: nothing listens")
		_, err = rdmanet.Config{BufferSize: 1}.Listen(serverAddress)
		wantError(t, err, syscall.EINVAL, "from 4 KiB to 1 GiB")
		_, err = rdmanet.Config{Timeout: -1}.Dial(t.Context(), serverAddress)
		wantError(t, err, syscall.EINVAL, "is negative")

		ring := verbs.RemoteBuffer{Length: smallBuffer}
		for words, answer := range map[string]struct {
			data    []byte
			refusal error
		}{
			"does not speak":    {[]byte("hello"), nil},
			"speaks version 2":  {greeting(2, ring), nil},
			"speaks version 3":  {greeting(3, ring), io.EOF},
			"a ring of 0 bytes": {greeting(1, verbs.RemoteBuffer{}), nil},
		} {
			l := must(cm.Config{
				Host: w.server.Host, Prepare: func(*cm.Conn) ([]byte, error) { return answer.data, answer.refusal },
			}.Listen(serverAddress))
			go func() {
				if conn, err := l.Accept(t.Context()); err == nil {
					_ = conn.Close()
				}
			}()
			_, err := w.dial()
			wantError(t, err, syscall.EPROTO, words)
			must(0, l.Close())
			time.Sleep(time.Second)
		}

		l := w.listen()
		_, err = w.server.Listen(serverAddress)
		wantError(t, err, syscall.EADDRINUSE, "listen rdma 192.0.2.1:7471: ")
		_, err = cm.Config{Host: w.client.Host}.Dial(t.Context(), serverAddress)
		rejection, ok := errors.AsType[*cm.RejectError](err)
		if !ok || string(rejection.PrivateData[:6]) != "RDNT\x01\x01" {
			t.Errorf("a dial without a greeting got %v", err)
		}
		w.Inject("fail=reg_mr,nth=1,device=" + w.hosts[0].Device)
		_, err = w.dial()
		wantError(t, err, syscall.ECONNREFUSED, "could not register")
		w.keep(w.dial())
		w.keep(l.Accept())
	})
}

func TestStalledHandshakesDoNotStallTheListener(t *testing.T) {
	const backlog = 128
	synctest.Test(t, func(t *testing.T) {
		f, hosts := verbstest.NewHosts(t, 3)
		config := func(host int) rdmanet.Config {
			return rdmanet.Config{Host: &hosts[host].Host, BufferSize: smallBuffer}
		}
		w := &world{Fabric: f, t: t, server: config(0), client: config(1)}
		l := w.listen()

		// The third host's requests get through, and none of its messages after them.
		ctx, cancel := context.WithCancel(t.Context())
		var stalling sync.WaitGroup
		defer stalling.Wait()
		defer cancel()
		f.Inject(fmt.Sprintf("drop,opcode=cm,device=%s,nth=%d-", hosts[2].Device, backlog+1))
		f.Inject("delay=10ms")
		for range backlog {
			stalling.Go(func() {
				if conn, err := config(2).Dial(ctx, serverAddress); err == nil {
					<-ctx.Done()
					conn.Close()
				}
			})
		}
		time.Sleep(time.Second)
		if n := f.Status().Devices[0].Objects["qp"]; n != backlog {
			t.Fatalf("%d handshakes are under way", n)
		}

		start := time.Now()
		w.keep(w.dial())
		w.keep(l.Accept())
		if took := time.Since(start); took > timeout/3 {
			t.Errorf("the next connection took %v", took)
		}
	})
}

func TestClosingAListenerResetsItsBacklog(t *testing.T) {
	inBubble(t, "rxe", func(t *testing.T, w *world) {
		l := w.listen()
		client := w.keep(w.dial())
		synctest.Wait()
		must(0, l.Close())
		_, err := client.Read(make([]byte, 1))
		wantError(t, err, syscall.ECONNRESET, "")
		_, err = l.Accept()
		wantError(t, err, net.ErrClosed, "accept rdma 192.0.2.1:7471")
	})
}
