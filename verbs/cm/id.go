package cm

import (
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/cm/sockaddr"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/internal/channel"
	"github.com/rxed-project/rxed/verbs/internal/libibverbs"
	"github.com/rxed-project/rxed/wire/roce"
)

const (
	backlog = 1024
	// connectionEvents is more than a connection gets in its life.
	connectionEvents = 8
)

// eventChannel is an open rdma_cm node, which a listener shares with its connections. It closes with its last id.
type eventChannel struct {
	file channel.File
	// iWARPRules says that the connections of iWARP devices have their own events, and that the handshake moves
	// their QPs.
	iWARPRules bool
	// ended is closed, with err set, when no more events will come.
	ended chan struct{}
	err   error

	mu      sync.Mutex
	ids     map[uint64]*id
	lastUID uint64
}

// id is an rdma_cm id.
type id struct {
	channel *eventChannel
	uid     uint64
	handle  abi.Handle
	events  chan event
}

// event carries the new id of a connection request.
type event struct {
	abi.CMEvent
	request *id
}

// createID returns an id on a channel of its own, with room for so many unread events.
func createID(host verbs.Host, room int) (*id, error) {
	file, err := libibverbs.SourceOf(channel.Host(host)).Open(proto.NodeCM)
	if err != nil {
		return nil, err
	}
	ch := &eventChannel{
		file: file, iWARPRules: !channel.Host(host).Emulated(), ended: make(chan struct{}), ids: map[uint64]*id{},
	}
	id := ch.add(0, room)
	// rxed keeps InfiniBand's rules on an iWARP device for an id of no type. The kernel ignores the type.
	var qpType ib.QPType
	if ch.iWARPRules {
		qpType = ib.RC
	}
	id.handle, err = ask[abi.Handle](ch, abi.CMCmdCreateID, func(response uint64) abi.CMCreateID {
		return abi.CMCreateID{UID: id.uid, Response: response, PS: abi.PortSpaceTCP, QPType: uint8(qpType)}
	})
	if err != nil {
		file.Close()
		return nil, err
	}
	go ch.dispatch()
	return id, nil
}

// add registers an id. The caller holds the lock, or is the channel's only user.
func (ch *eventChannel) add(handle abi.Handle, room int) *id {
	ch.lastUID++
	id := &id{ch, ch.lastUID, handle, make(chan event, room)}
	ch.ids[id.uid] = id
	return id
}

func (ch *eventChannel) dispatch() {
	defer close(ch.ended)
	for {
		raw, err := ask[abi.CMEvent](ch, abi.CMCmdGetEvent,
			func(response uint64) abi.ResponseOnly { return abi.ResponseOnly{Response: response} })
		if ch.err = err; err != nil {
			return
		}
		if e, delivered := ch.deliver(raw); !delivered && e.request != nil {
			e.request.destroy()
		}
	}
}

// deliver drops the news that a bond has moved an address to another port, which connections outlive.
func (ch *eventChannel) deliver(raw abi.CMEvent) (e event, delivered bool) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	e.CMEvent = raw
	if raw.Event == abi.CMConnectRequest && len(ch.ids) > 0 {
		e.request = ch.add(raw.ID, connectionEvents)
	}
	if to := ch.ids[raw.UID]; to != nil && len(to.events) < cap(to.events) && raw.Event != abi.CMAddrChange {
		to.events <- e
		return e, true
	}
	return e, false
}

// destroy ends the id's connection, and rejects the requests that wait for it.
func (id *id) destroy() {
	ch := id.channel
	_, _ = askAbout[uint32](id, abi.CMCmdDestroyID, 0) // fails only if the device has gone
	ch.mu.Lock()
	delete(ch.ids, id.uid)
	last := len(ch.ids) == 0
	ch.mu.Unlock()
	if last {
		ch.file.Close()
	}
	for {
		select {
		case e := <-id.events:
			if e.request != nil {
				e.request.destroy()
			}
		default:
			return
		}
	}
}

func (ch *eventChannel) write(command abi.CMCommand, request, response []byte) error {
	header := abi.CMHeader{Cmd: command, In: uint16(len(request)), Out: uint16(len(response))}
	return ch.file.Write(context.Background(), slices.Concat(abi.Bytes(&header), request), response)
}

func tell[T any](id *id, command abi.CMCommand, request T) error {
	return id.channel.write(command, abi.Bytes(&request), nil)
}

// ask runs a command whose request names the address of its response.
func ask[Response, Request any](
	ch *eventChannel, command abi.CMCommand, request func(response uint64) Request,
) (Response, error) {
	response := make([]byte, abi.Size[Response]())
	err := ch.write(command, abi.Bytes(new(request(abi.Address(response)))), response)
	return abi.Decode[Response](response), err
}

func askAbout[Response any](id *id, command abi.CMCommand, arg uint32) (Response, error) {
	return ask[Response](id.channel, command, func(response uint64) abi.CMRequest {
		return abi.CMRequest{Response: response, ID: id.handle, Arg: arg}
	})
}

func shortAddr(a sockaddr.Addr) abi.SockaddrIP {
	raw := a.Encode()
	return abi.SockaddrIP(raw[:])
}

// route returns the id's addresses, and where it is bound.
func (id *id) route() (local, remote netip.AddrPort, at binding, err error) {
	route, err := askAbout[abi.CMQueryRouteResp](id, abi.CMCmdQueryRoute, 0)
	path := &route.IBRoute[0]
	at = binding{
		guid: binary.BigEndian.Uint64(route.NodeGUID[:]), gid: ib.GID(path.SGID), infiniBand: path.SLID != [2]byte{},
		port: int(route.PortNum),
	}
	return sockaddr.Decode(route.SrcAddr[:]).AddrPort(), sockaddr.Decode(route.DstAddr[:]).AddrPort(), at, err
}

// await returns the id's next event, which must be of one of the given kinds.
func (id *id) await(ctx context.Context, kinds ...abi.CMEventType) (event, error) {
	select {
	case e := <-id.events:
		if !slices.Contains(kinds, e.Event) {
			return e, e.failure()
		}
		return e, nil
	case <-ctx.Done():
		return event{}, ctx.Err()
	case <-id.channel.ended:
		return event{}, id.channel.err
	}
}

func (e *event) param() abi.CMConnParam { return abi.Decode[abi.CMConnParam](e.Param[:]) }

// privateData pads what came over iWARP to the size that InfiniBand's message has.
func (e *event) privateData(size int) []byte {
	param := e.param()
	data := make([]byte, max(size, int(param.PrivateDataLen)))
	copy(data, param.PrivateData[:param.PrivateDataLen])
	return data
}

// rejection guesses the reason on iWARP, where the status is an errno: only a program sends private data.
func (e *event) rejection() *RejectError {
	reason := roce.RejectReason(e.Status)
	if e.Status < 0 {
		reason = roce.RejectNoListener
		if e.param().PrivateDataLen > 0 {
			reason = roce.RejectConsumer
		}
	}
	return &RejectError{reason, e.privateData(MaxRejectData)}
}

func (e *event) failure() error {
	errno := abi.SystemErrno(max(-e.Status, 0))
	switch {
	case e.Event == abi.CMRejected:
		return e.rejection()
	case e.Event == abi.CMDeviceRemoval:
		return verbs.ErrDeviceLost
	case e.Event == abi.CMAddrError && errno != syscall.ENETDOWN:
		return channel.Refuse(errno, "no RDMA device has a way to that address")
	case e.Event == abi.CMUnreachable:
		return channel.Refuse(errno, "the peer did not answer")
	case errno != 0:
		return errno
	}
	return syscall.ECONNRESET
}
