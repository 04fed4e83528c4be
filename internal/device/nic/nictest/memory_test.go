package nictest

import (
	"testing"

	"github.com/rxed-project/rxed/internal/memory/memorytest"
)

func TestMemoryKeepsTheContract(t *testing.T) {
	memorytest.TestSpace(t, func(*testing.T) memorytest.Client {
		m := &Memory{Bytes: make([]byte, memorytest.Size)}
		return memorytest.Client{Space: m, Addr: Base, Bytes: m.Bytes, End: func() { m.Gone = true }}
	})
}
