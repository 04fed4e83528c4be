package verbstest_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/verbs/cm"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// Go's resolver ends the process if it is used in one bubble and then anywhere else.
func TestHostNamesInSeveralBubbles(t *testing.T) {
	inBubbles(t, func(t *testing.T, model string) {
		config := cm.Config{Host: new(verbstest.NewFabric(t, model).Host())}
		listener, err := config.Listen("localhost:0")
		wantError(t, err, nil, "")
		defer listener.Close()
		accepted := make(chan *cm.Conn)
		go func() {
			conn, _ := listener.Accept(t.Context())
			accepted <- conn
		}()
		client, err := config.Dial(t.Context(), fmt.Sprint("localhost:", listener.Addr().Port()))
		wantError(t, err, nil, "")
		defer client.Close()
		server := <-accepted
		defer server.Close()

		_, err = config.Dial(t.Context(), "server.invalid:1")
		wantError(t, err, syscall.EINVAL, "give an IP address or localhost")
	})
}
