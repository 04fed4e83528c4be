package erdmaentry

import (
	"testing"

	"github.com/rxed-project/rxed/internal/ib"
)

// Package erdmaring's tests decode all that a provider writes. These are the entries that none would.
func TestAnEntryCannotClaimMoreThanItHolds(t *testing.T) {
	for header, want := range map[uint64]string{
		OpSend<<OpcodeShift | HeaderInline | 17<<CountShift: "it claims 17 inline bytes, and has room for 16",
		OpSend<<OpcodeShift | 2<<CountShift:                 "it claims 2 SGEs, and has room for 1",
		OpWrite<<OpcodeShift | 1<<CountShift:                "it claims 1 SGEs, and has room for 0",
		OpRead << OpcodeShift:                               "opcode 1 needs two blocks, and the entry has one",
		OpReceived << OpcodeShift:                           "opcode 4 cannot be posted",
	} {
		entry := make([]byte, BlockSize)
		le.PutUint64(entry, header)
		if _, err := DecodeSend(new(ib.SendRequest), entry); err == nil || err.Error() != want {
			t.Errorf("header %#x gave %v, want %q", header, err, want)
		}
	}
}
