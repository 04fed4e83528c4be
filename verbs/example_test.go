//go:build linux

package verbs_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"

	"github.com/rxed-project/rxed/verbs"
)

// Two queue pairs of one program exchange a message. Start it with "rxed run --".
func Example() {
	device, err := verbs.Open("")
	orExit(err)
	defer device.Close() // and all that is created on it
	pd, err := device.AllocPD()
	orExit(err)
	mr, err := pd.AllocMR(4096, verbs.LocalWrite)
	orExit(err)
	cq, err := device.CreateCQ(16)
	orExit(err)

	sender, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq})
	orExit(err)
	receiver, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq})
	orExit(err)
	// Separate programs would swap their endpoints over TCP, or use package cm.
	orExit(sender.Connect(receiver.Endpoint()))
	orExit(receiver.Connect(sender.Endpoint()))

	orExit(receiver.PostRecv(verbs.RecvWR{Local: mr.SGE(0, 4096)}))
	orExit(sender.PostSend(verbs.SendWR{Inline: []byte("hello"), Flags: verbs.Unsignaled}))
	received, err := cq.Next(context.Background())
	orExit(err)
	fmt.Printf("%v: %s\n", received.Op, mr.Bytes()[:received.Length])
	// Output: Recv: hello
}

// A batch goes under one doorbell, and needs only its last request signaled.
func ExampleQP_PostSend() {
	device, qp, cq, mr := loopback()
	defer device.Close()
	copy(mr.Bytes(), "one-sided")

	orExit(qp.PostSend(
		verbs.SendWR{Op: verbs.OpWrite, Local: mr.SGE(0, 9), Remote: mr.Remote(100, 9), Flags: verbs.Unsignaled},
		verbs.SendWR{Op: verbs.OpFetchAdd, Local: mr.SGE(200, 8), Remote: mr.Remote(208, 8), Value: 42},
	))
	_, err := cq.Next(context.Background())
	orExit(err)
	fmt.Println(string(mr.Bytes()[100:109]), binary.NativeEndian.Uint64(mr.Bytes()[208:]))
	// Output: one-sided 42
}

func ExampleQP_Modify() {
	device, qp, cq, mr := loopback()
	defer device.Close()
	orExit(qp.PostRecv(verbs.RecvWR{ID: 7, Local: mr.SGE(0, 64)}))

	// The error state hands back all posted work, so that its buffers can be reused.
	orExit(qp.Modify(func(attr *verbs.QPAttr) { attr.State = verbs.StateError }))
	c, err := cq.Next(context.Background())
	fmt.Println(c.ID, errors.Is(err, verbs.StatusFlushed))
	// Output: 7 true
}

func ExampleCompletion_Err() {
	device, qp, cq, mr := loopback()
	defer device.Close()
	beyond := mr.Remote(0, 8)
	beyond.Addr += 1 << 20
	orExit(qp.PostSend(verbs.SendWR{Op: verbs.OpRead, Local: mr.SGE(0, 8), Remote: beyond}))

	completions := make([]verbs.Completion, 16)
	n, err := cq.Wait(context.Background(), completions)
	orExit(err)
	for _, c := range completions[:n] {
		if failure, ok := errors.AsType[*verbs.OpError](c.Err()); ok {
			fmt.Println(failure.Err, "with a reason:", failure.Reason != "")
		}
	}
	// Output: REM_ACCESS_ERR with a reason: true
}

func ExampleCompletion_Sender() {
	device, err := verbs.Open("")
	orExit(err)
	defer device.Close()
	pd, cq, mr := basics(device)
	qp, err := pd.CreateQP(verbs.QPConfig{Type: verbs.UD, SendCQ: cq, QKey: 1})
	orExit(err)
	ah, err := pd.CreateAH(verbs.Address{GID: qp.Endpoint().GID})
	orExit(err)

	orExit(qp.PostRecv(verbs.RecvWR{Local: mr.SGE(0, 4096)}))
	to := verbs.Destination{AH: ah, QPN: qp.Number(), QKey: 1}
	orExit(qp.PostSend(verbs.SendWR{Inline: []byte("datagram"), To: to, Flags: verbs.Unsignaled}))
	c, err := cq.Next(context.Background())
	orExit(err)
	fmt.Printf("%s from %v\n", mr.Bytes()[verbs.GRHSize:c.Length], c.Sender(mr.Bytes()).GID)
	// Output: datagram from 127.0.0.1
}

// loopback returns a queue pair that is connected to another of the same domain.
func loopback() (*verbs.Device, *verbs.QP, *verbs.CQ, *verbs.MR) {
	device, err := verbs.Open("")
	orExit(err)
	pd, cq, mr := basics(device)
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq})
	orExit(err)
	other, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq})
	orExit(err)
	orExit(errors.Join(qp.Connect(other.Endpoint()), other.Connect(qp.Endpoint())))
	return device, qp, cq, mr
}

func basics(device *verbs.Device) (*verbs.PD, *verbs.CQ, *verbs.MR) {
	pd, err := device.AllocPD()
	orExit(err)
	cq, err := device.CreateCQ(16)
	orExit(err)
	mr, err := pd.AllocMR(4096, verbs.FullAccess)
	orExit(err)
	return pd, cq, mr
}

func orExit(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
