package verbstest_test

import (
	"testing"
	"time"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// With so many QPs retrying so soon, some timer is always due.
func TestEndlessRetriesLeaveRoomForCalls(t *testing.T) {
	const pairs, size = 48, 256 << 10
	f := verbstest.Config{Devices: []string{"rxe"}, InProcess: true}.NewFabric(t)
	var senders, receivers [pairs]*verbstest.Peer
	for i := range pairs {
		senders[i], receivers[i] = f.NewPeer("", verbs.QPConfig{}), f.NewPeer("", verbs.QPConfig{})
		f.Connect(senders[i], receivers[i], func(attr *verbs.QPAttr) { attr.RNRWait = 10 * time.Microsecond })
	}
	for _, p := range senders {
		wantError(t, p.QP.PostSend(verbs.SendWR{Op: verbs.OpSend, Local: p.MR.SGE(0, size)}), nil, "")
	}
	for _, p := range receivers {
		wantError(t, p.QP.PostRecv(verbs.RecvWR{Local: p.MR.SGE(0, size)}), nil, "")
	}
	for _, p := range senders {
		_, err := p.CQ.Next(t.Context())
		wantError(t, err, nil, "")
	}
}
