package main

import (
	"errors"

	"github.com/rxed-project/rxed/verbs"
)

// welcome is the server's answer, over TCP, to a client's endpoint.
type welcome struct {
	Endpoint verbs.Endpoint
	Table    verbs.RemoteBuffer
}

// session is one end of a connection. Its region holds a bucket, or a slot and then a reply.
type session struct {
	cq *verbs.CQ
	qp *verbs.QP
	mr *verbs.MR
}

func newSession(pd *verbs.PD) (s session, err error) {
	if s.cq, err = pd.Device().CreateCQ(4); err != nil {
		return s, err
	}
	if s.mr, err = pd.AllocMR(bucketSize, verbs.LocalWrite); err != nil {
		return s, errors.Join(err, s.cq.Close())
	}
	if s.qp, err = pd.CreateQP(verbs.QPConfig{SendCQ: s.cq}); err != nil {
		return s, errors.Join(err, s.mr.Close(), s.cq.Close())
	}
	return s, nil
}

func (s session) close() error { return errors.Join(s.qp.Close(), s.mr.Close(), s.cq.Close()) }
