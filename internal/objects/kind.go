package objects

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/ib"
)

// Kind is a type of object that has a handle.
type Kind uint8

// The kinds, in the order in which messages list them.
const (
	KindAH Kind = iota
	KindCQ
	KindFlow
	KindMR
	KindMW
	KindPD
	KindQP
	KindSRQ
	KindXRCD
	numKinds
)

func (k Kind) String() string {
	return [numKinds]string{"AH", "CQ", "flow", "MR", "MW", "PD", "QP", "SRQ", "XRCD"}[k]
}

// Limit is how many objects of the kind one process may have, over all its contexts.
func (k Kind) Limit() uint32 {
	return [numKinds]uint32{
		KindAH: 1 << 20, KindCQ: 1 << 16, KindFlow: 1 << 16, KindMR: 1 << 20, KindMW: 1 << 18,
		KindPD: 1 << 16, KindQP: proto.MaxQPs / 2, KindSRQ: 1 << 16, KindXRCD: 1 << 10,
	}[k]
}

// Counts holds a number of objects of each kind.
type Counts [numKinds]int

// String returns a text such as "1 CQ, 2 QPs".
func (c Counts) String() string {
	var parts []string
	for kind, n := range c {
		if n > 0 {
			parts = append(parts, plural(n, Kind(kind).String()))
		}
	}
	return strings.Join(parts, ", ")
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// refuseIfAny refuses to destroy an object that the counted ones depend on.
func (c *Counts) refuseIfAny(what string) error {
	if *c != (Counts{}) {
		return inUse(what, c.String())
	}
	return nil
}

func inUse(what, users string) error {
	return ib.Refuse(syscall.EBUSY, "the %s is still in use by %s", what, users).Hint("Destroy those first.")
}

// dependencies is the use counts of the objects that one depends on.
type dependencies []*Counts

func (d dependencies) add(kind Kind, change int) {
	for _, users := range d {
		users[kind] += change
	}
}
