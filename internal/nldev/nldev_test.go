package nldev_test

import (
	"encoding/binary"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mdlayher/netlink"

	"github.com/rxed-project/rxed/internal/abi"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/host/inproc"
	"github.com/rxed-project/rxed/internal/nldev"
)

const portID, headerSize = 77, 16

// system shows all of a core, and changes it at once.
type system struct{ core *core.Core }

func (s system) Devices() (devices []nldev.Device) {
	for _, d := range s.core.Devices() {
		devices = append(devices, nldev.Device{Device: d, Node: "node-" + d.Name})
	}
	return devices
}

func (s system) Processes() (processes []nldev.Process) {
	for _, client := range s.core.Clients() {
		processes = append(processes, client)
	}
	return processes
}

func (system) InterfaceIndex(string) uint32 { return 1 }

func (s system) AddLink(link device.SoftLink, done func(error)) {
	_, err := s.core.AddLink(link, nil)
	done(err)
}

func (s system) DeleteLink(d *device.Device, done func(error)) { done(s.core.DeleteLink(d)) }

// rig is a socket, and a process with PDs on rxe0.
type rig struct {
	testing.TB
	host    *inproc.Host
	process *inproc.Process
	socket  *nldev.Socket
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t testing.TB, pds int) *rig {
	host, err := inproc.Start(inproc.Config{})
	must(t, err)
	t.Cleanup(host.Close)
	r := &rig{TB: t, host: host}
	r.process, err = host.Connect("test", "")
	must(t, err)
	file, err := r.process.Open("rxe0")
	must(t, err)
	commands := slices.Insert(slices.Repeat([]abi.Command{abi.CmdAllocPD}, pds), 0, abi.CmdGetContext)
	for _, command := range commands {
		header, request := abi.CommandHeader{Command: command, InWords: 4, OutWords: 128}, abi.ResponseOnly{Response: 1}
		_, _, err := file.Write(append(abi.Bytes(&header), abi.Bytes(&request)...))
		must(t, err)
	}
	must(t, host.Do(func(c *core.Core) error {
		r.socket = nldev.NewSocket(system{c}, portID, func() {})
		return nil
	}))
	return r
}

func number(attr uint16, value uint32) netlink.Attribute {
	return netlink.Attribute{Type: attr, Data: binary.NativeEndian.AppendUint32(nil, value)}
}

func text(attr uint16, value string) netlink.Attribute {
	return netlink.Attribute{Type: attr, Data: []byte(value + "\x00")}
}

func request(command abi.NldevCommand, flags netlink.HeaderFlags, attrs ...netlink.Attribute) []byte {
	payload, _ := netlink.MarshalAttributes(attrs)
	header := netlink.Header{
		Length: uint32(headerSize + len(payload)), Flags: netlink.Request | flags, Sequence: 5,
		Type: netlink.HeaderType(abi.NldevClient<<abi.NldevCommandBits | command),
	}
	return append(abi.Bytes(&header), payload...)
}

func newLink(name, kind, parent string) []byte {
	return request(abi.NldevNewLink, netlink.Acknowledge,
		text(abi.NldevAttrDevName, name), text(abi.NldevAttrLinkType, kind), text(abi.NldevAttrNdevName, parent))
}

// step works once, and returns the messages that come of it.
func (r *rig) step() (messages []netlink.Message) {
	must(r, r.host.Do(func(*core.Core) error {
		r.socket.Work(func(datagram []byte) bool {
			if len(datagram) > 4096 {
				r.Errorf("a datagram has %d bytes", len(datagram))
			}
			for len(datagram) > 0 {
				var m netlink.Message
				if err := m.UnmarshalBinary(datagram); err != nil || m.Header.PID != portID {
					r.Errorf("the answer %x is malformed: %v", datagram, err)
					break
				}
				messages, datagram = append(messages, m), datagram[m.Header.Length:]
			}
			return true
		})
		return nil
	}))
	return messages
}

func (r *rig) rest() (messages []netlink.Message) {
	for r.socket.State() != nldev.Idle {
		messages = append(messages, r.step()...)
	}
	return messages
}

func (r *rig) ask(datagram []byte) []netlink.Message {
	r.socket.Receive(datagram)
	return r.rest()
}

// find returns the attributes at the end of a path of types.
func find(data []byte, path ...uint16) (found [][]byte) {
	if len(path) == 0 {
		return [][]byte{data}
	}
	attrs, _ := netlink.UnmarshalAttributes(data)
	for _, a := range attrs {
		if a.Type == path[0] {
			found = append(found, find(a.Data, path[1:]...)...)
		}
	}
	return found
}

func pdNumbers(messages []netlink.Message) (numbers []uint32) {
	for _, m := range messages {
		for _, data := range find(m.Data, abi.NldevAttrResPD, abi.NldevAttrResPDEntry, abi.NldevAttrResPDN) {
			numbers = append(numbers, binary.NativeEndian.Uint32(data))
		}
	}
	return numbers
}

// outcome takes an acknowledgement apart.
func (r *rig) outcome(messages []netlink.Message) (errno syscall.Errno, reason string) {
	r.Helper()
	if len(messages) != 1 || messages[0].Header.Type != netlink.Error {
		r.Fatalf("want one acknowledgement, got %+v", messages)
	}
	return abi.SystemErrno(-abi.Decode[int32](messages[0].Data)), string(messages[0].Data[4+headerSize:])
}

func TestLongDumpComesInSmallSteps(t *testing.T) {
	const pds = 5000
	r := newRig(t, pds)
	r.socket.Receive(request(abi.NldevResPDGet, netlink.Dump, number(abi.NldevAttrDevIndex, 0)))
	for range 100 { // Without room, it must not work ahead.
		r.socket.Work(func([]byte) bool { return false })
	}
	var numbers []uint32
	var last []netlink.Message
	for r.socket.State() == nldev.Busy {
		last = r.step()
		some := pdNumbers(last)
		if len(some) > 100 {
			t.Fatalf("one step listed %d PDs", len(some))
		}
		numbers = append(numbers, some...)
	}
	if len(slices.Compact(numbers)) != pds || !slices.IsSorted(numbers) {
		t.Errorf("the dump has %d PDs, want %d in order", len(numbers), pds)
	}
	if kind := last[len(last)-1].Header.Type; kind != netlink.Done {
		t.Errorf("the dump ends with %v", kind)
	}

	// Slots that yield nothing count as work too.
	r.socket.Receive(request(abi.NldevResPDGet, netlink.Dump, number(abi.NldevAttrDevIndex, 1)))
	if first := r.step(); len(first) > 0 || len(pdNumbers(r.rest())) > 0 {
		t.Errorf("one step passed over all PDs, or another device has some: %+v", first)
	}
}

func TestDumpOutlivesItsProcess(t *testing.T) {
	r := newRig(t, 500)
	r.socket.Receive(request(abi.NldevResPDGet, netlink.Dump, number(abi.NldevAttrDevIndex, 0)))
	r.step()
	r.process.Exit()
	if rest := r.rest(); len(rest) != 1 || rest[0].Header.Type != netlink.Done {
		t.Errorf("after the exit came %+v", rest)
	}
}

func TestRequestsShareADatagram(t *testing.T) {
	r := newRig(t, 3)
	answers := r.ask(append(
		request(abi.NldevResPDGet, 0, number(abi.NldevAttrDevIndex, 0), number(abi.NldevAttrResPDN, 2)),
		request(abi.NldevGetChardev, 0, number(abi.NldevAttrDevIndex, 1), text(abi.NldevAttrChardevType, "uverbs"))...))
	if len(answers) != 2 || abi.Decode[uint32](find(answers[0].Data, abi.NldevAttrResPDN)[0]) != 2 ||
		string(find(answers[1].Data, abi.NldevAttrChardevName)[0]) != "node-mlx4_0\x00" {
		t.Errorf("the answers are %+v", answers)
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t, 1)
	first := number(abi.NldevAttrDevIndex, 0)
	for _, c := range []struct {
		datagram []byte
		errno    syscall.Errno
		reason   string
	}{
		{request(abi.NldevGet, 0), syscall.EINVAL, "names no device"},
		{request(abi.NldevGet, 0, number(abi.NldevAttrDevIndex, 3)), syscall.EINVAL, "the index 3"},
		{request(abi.NldevPortGet, 0, first, number(abi.NldevAttrPortIndex, 257)), syscall.EINVAL, "no port 257"},
		{request(abi.NldevResPDGet, 0, first, number(abi.NldevAttrResPDN, 2)), syscall.ENOENT, ""},
		{request(abi.NldevSet, 0, first), syscall.EOPNOTSUPP, "fixed"},
		{request(999, 0), syscall.EOPNOTSUPP, ""},
		{request(abi.NldevDelLink, 0, number(abi.NldevAttrDevIndex, 1)), syscall.EINVAL, "hardware"},
		{newLink("rxe0", "rxe", "a"), syscall.EEXIST, "another name"},
		{newLink("x", "mlx4", "a"), syscall.EINVAL, `"mlx4"`},
		{newLink("..", "rxe", "a"), syscall.EINVAL, "cannot be a name"},
		{newLink("x,link=udp", "rxe", "a"), syscall.EINVAL, "cannot be a name"},
		{newLink("rdma_cm", "rxe", "a"), syscall.EINVAL, "cannot be a name"},
		{newLink(strings.Repeat("\n", 4000), "rxe", "a"), syscall.EINVAL, `"\n\n`},
	} {
		if errno, reason := r.outcome(r.ask(c.datagram)); errno != c.errno || !strings.Contains(reason, c.reason) {
			t.Errorf("%.64q gives %v, %q; want %v, %q", c.datagram, errno, reason, c.errno, c.reason)
		}
	}
}

func TestDevicesAreLimited(t *testing.T) {
	r := newRig(t, 0)
	for i := 3; i <= 32; i++ {
		name := strings.Repeat("x", 31+i)
		errno, reason := r.outcome(r.ask(newLink(name, "rxe", name)))
		if full := errno == syscall.ENOSPC && strings.Contains(reason, "32 devices"); full != (i == 32) {
			t.Errorf("device %d gives %v, %q", i, errno, reason)
		}
	}
	if all := r.ask(request(abi.NldevGet, netlink.Dump)); len(all) != 32+1 {
		t.Errorf("the dump has %d messages", len(all))
	}
}

func FuzzSocket(f *testing.F) {
	for command := range abi.NldevStatGetStatus + 1 {
		for _, flags := range []netlink.HeaderFlags{netlink.Acknowledge, netlink.Dump} {
			f.Add(request(command, flags, number(abi.NldevAttrDevIndex, 0), number(abi.NldevAttrPortIndex, 1),
				number(abi.NldevAttrResPDN, 1), number(abi.NldevAttrStatRes, abi.NldevAttrResMR)))
		}
	}
	f.Add(append(newLink("soft", "rxe", "lo"), request(abi.NldevResGet, netlink.Dump)...))
	f.Fuzz(func(t *testing.T, datagram []byte) {
		r := newRig(t, 2)
		r.ask(datagram)
		if answers := r.ask(request(abi.NldevSysGet, 0)); len(answers) != 1 {
			t.Errorf("afterwards the socket answers %+v", answers)
		}
	})
}
