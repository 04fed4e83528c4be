package verbs_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

func TestErrorsCarryTheDaemonsReason(t *testing.T) {
	fabric := verbstest.NewFabric(t, "rxe")
	a, b := fabric.NewPeer("", verbs.QPConfig{}), fabric.NewPeer("", verbs.QPConfig{})
	err := a.QP.Modify(func(attr *verbs.QPAttr) {
		attr.State, attr.Address = verbs.StateRTR, verbs.Address{GID: b.QP.Endpoint().GID}
	})
	wantError(t, err, syscall.EINVAL, fmt.Sprintf("modify %s to RTR: ", a.QP), "path MTU")
	equal(t, "how often the error says modify", strings.Count(err.Error(), "modify"), 1)

	fabric.Connect(a, b)
	remote := b.MR.Remote(0, 8)
	remote.Key = foreignKey
	check(t, a.QP.PostSend(verbs.SendWR{ID: 7, Op: verbs.OpRead, Local: a.MR.SGE(0, 8), Remote: remote}))
	wantError(t, errOf(a.CQ.Next(patience(t))), verbs.StatusRemoteAccess,
		fmt.Sprintf("work request 7 on %s: REM_ACCESS_ERR: rkey %#x ", a.QP, foreignKey))
}

func TestBadArgumentsAreNamed(t *testing.T) {
	onEachDevice(t, func(s *scene, a, b *peer) {
		create := func(config verbs.QPConfig) error { return errOf(a.PD.CreateQP(config)) }
		connect := func(tune func(*verbs.QPAttr)) error {
			return a.with(verbs.QPConfig{}).QP.Connect(b.QP.Endpoint(), tune)
		}
		sge, absent := a.MR.SGE(0, 8), netip.MustParseAddr("127.9.9.9")
		for _, c := range []struct {
			words string
			err   error
		}{
			{"size must be positive", errOf(a.PD.AllocMR(-1, 0))},
			{"buffer is empty", errOf(a.PD.RegisterMR(nil, 0))},
			{"depth is 0", errOf(a.Device.CreateCQ(0))},
			{"no room for a completion", errOf(a.CQ.Wait(s.ctx, nil))},
			{"SendCQ is missing", create(verbs.QPConfig{})},
			{"another open device", create(verbs.QPConfig{SendCQ: b.CQ})},
			{"-1 is no valid depth", create(verbs.QPConfig{SendCQ: a.CQ, SendDepth: -1})},
			{"Inline is 9999", create(verbs.QPConfig{SendCQ: a.CQ, Inline: 9999})},
			{"127.9.9.9 is not among", create(verbs.QPConfig{SendCQ: a.CQ, Source: absent})},
			{"XRCD and CQ go together", errOf(a.PD.CreateSRQ(verbs.SRQConfig{CQ: a.CQ}))},
			{"already in RTS", a.QP.Connect(b.QP.Endpoint())},
			{"MTU is 1500", connect(func(attr *verbs.QPAttr) { attr.MTU = 1500 })},
			{"Retries is 8", connect(func(attr *verbs.QPAttr) { attr.Retries = 8 })},
			{"MaxReads is 256", connect(func(attr *verbs.QPAttr) { attr.MaxReads = 256 })},
			{"127.9.9.9 is not among", connect(func(attr *verbs.QPAttr) { attr.Address.Source = absent })},
			{"Recv cannot be posted", a.QP.PostSend(verbs.SendWR{Op: verbs.OpRecv})},
			{"both Inline and SGEs", a.QP.PostSend(verbs.SendWR{Local: sge, Inline: []byte{1}})},
			{"2000 inline bytes", a.QP.PostSend(verbs.SendWR{Inline: make([]byte, 2000)})},
			{"Read cannot be inline", a.QP.PostSend(verbs.SendWR{Op: verbs.OpRead, Inline: []byte{1}})},
			{"needs 8 bytes", a.QP.PostSend(verbs.SendWR{Op: verbs.OpFetchAdd, Local: a.MR.SGE(0, 4)})},
			{"2 GiB", a.QP.PostSend(verbs.SendWR{Local: verbs.SGE{Length: 1<<31 + 1}})},
			{"3 SGEs", a.QP.PostRecv(verbs.RecvWR{Local: sge, More: []verbs.SGE{sge, sge}})},
		} {
			wantError(s, c.err, syscall.EINVAL, c.words)
		}
		a.do(verbs.SendWR{Op: verbs.OpWrite})
	})
}

func TestRangesAreChecked(t *testing.T) {
	p := verbstest.Attach(t, defaultHost(t)).NewPeer("", verbs.QPConfig{})
	size := len(p.MR.Bytes())
	for name, f := range map[string]func(){
		"past the end":    func() { p.MR.SGE(size, 1) },
		"negative offset": func() { p.MR.SGE(-1, 1) },
		"negative length": func() { p.MR.Remote(1, -1) },
		"past a slice":    func() { p.MR.Remote(8, 8).Slice(1, 8) },
	} {
		func() {
			defer func() { equal(t, "a panic "+name, recover() != nil, true) }()
			f()
		}()
	}
}

func TestTimersRoundUp(t *testing.T) {
	const us = time.Microsecond
	fabric := verbstest.Attach(t, defaultHost(t))
	// The values are those of the InfiniBand specification's RNR table, and 4.096 µs times a power of two.
	for _, c := range []struct{ asked, rnrWait, timeout time.Duration }{
		{0, 10 * us, 0},
		{11 * us, 20 * us, 16384},
		{30 * us, 30 * us, 32768},
		{640 * us, 640 * us, 1048576},
		{400_000 * us, 491_520 * us, 536870912},
		{24 * time.Hour, 655_360 * us, 4096 << 31},
	} {
		qp := fabric.NewPeer("", verbs.QPConfig{}).QP
		check(t, qp.Connect(qp.Endpoint(), func(attr *verbs.QPAttr) { attr.RNRWait, attr.Timeout = c.asked, c.asked }))
		attr := must(qp.Query())(t)
		equal(t, "the RNR wait for "+c.asked.String(), attr.RNRWait, c.rnrWait)
		equal(t, "the time-out for "+c.asked.String(), attr.Timeout, c.timeout)
	}
}

func TestAnEndpointSurvivesJSON(t *testing.T) {
	sent := verbstest.Attach(t, defaultHost(t)).NewPeer("", verbs.QPConfig{}).QP.Endpoint()
	var received verbs.Endpoint
	check(t, json.Unmarshal(must(json.Marshal(sent))(t), &received))
	equal(t, "the endpoint", received, sent)
}
