package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/rxed-project/rxed/verbs"
)

// The handshake of ibv_rc_pingpong: the client sends its endpoint, the server
// connects and answers with its own, and the client says that it is done.
const (
	endpointFormat = "%04x:%06x:%06x:%32x\x00"
	endpointSize   = 52
	done           = "done\x00"
)

func dial(qp *verbs.QP, address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := introduce(qp, conn); err != nil {
		return err
	}
	if err := connect(qp, conn); err != nil {
		return err
	}
	_, err = io.WriteString(conn, done)
	return err
}

func accept(qp *verbs.QP, address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := connect(qp, conn); err != nil {
		return err
	}
	if err := introduce(qp, conn); err != nil {
		return err
	}
	_, err = io.ReadFull(conn, make([]byte, len(done)))
	return err
}

func introduce(qp *verbs.QP, w io.Writer) error {
	e := qp.Endpoint()
	_, err := fmt.Fprintf(w, endpointFormat, e.LID, e.QPN, e.PSN, e.GID.As16())
	return err
}

func connect(qp *verbs.QP, r io.Reader) error {
	text := make([]byte, endpointSize)
	if _, err := io.ReadFull(r, text); err != nil {
		return fmt.Errorf("read the peer's endpoint: %w", err)
	}
	var peer verbs.Endpoint
	var raw []byte
	if _, err := fmt.Sscanf(string(text), endpointFormat, &peer.LID, &peer.QPN, &peer.PSN, &raw); err != nil {
		return fmt.Errorf("the peer sent %q, which is no endpoint: %w", text, err)
	}
	if gid, _ := netip.AddrFromSlice(raw); !gid.IsUnspecified() {
		peer.GID = gid
	} else if peer.LID == 0 {
		return fmt.Errorf("the peer sent neither a GID nor a LID in %q; start it with -g", text)
	}
	if err := qp.Connect(peer, func(attr *verbs.QPAttr) { attr.MTU = *mtu }); err != nil {
		return err
	}
	fmt.Printf("%s is connected to QP %#x\n", qp, peer.QPN)
	return nil
}
