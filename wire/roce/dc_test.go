package roce_test

import (
	"encoding/hex"
	"errors"
	"testing"

	"github.com/rxed-project/rxed/wire/roce"
)

// Daemons of different releases must agree on these bytes, or on the version.
func TestDCMessageLayout(t *testing.T) {
	m := roce.DCMessage{
		Version: roce.DCVersion1, Cause: roce.DCBusy, Reads: 16, Source: 0x0a0b0c, Key: 0x1112131415161718,
		Lease: 0x2122, Connection: 0x31323334,
	}
	b := m.Append(nil)
	if got, want := hex.EncodeToString(b), "01031000000a0b0c11121314151617180000212231323334"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if err := m.Decode(b[:len(b)-1]); !errors.Is(err, roce.ErrLength) {
		t.Errorf("a short message gave %v", err)
	}
}

func TestOnlyDCHasItsOperations(t *testing.T) {
	for _, service := range []roce.Service{roce.RC, roce.UC, roce.UD, roce.XRC, roce.DC} {
		if opcode := service.Opcode(roce.DCConnect); opcode.Valid() != (opcode.String() == "DC_CONNECT") {
			t.Errorf("%v is valid: %v", opcode, opcode.Valid())
		}
	}
}

func FuzzDCMessage(f *testing.F) {
	f.Add((&roce.DCMessage{Version: 1, Source: 2, Key: 3, Lease: 4, Connection: 5}).Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		var m, again roce.DCMessage
		if m.Decode(b) != nil {
			return
		}
		if err := again.Decode(m.Append(nil)); err != nil || m != again {
			t.Fatalf("%+v came back as %+v, %v", m, again, err)
		}
	})
}
