package main

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rxed-project/rxed/verbs/rdmanet"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// start runs a server on a host until the test ends, and returns its address.
func start(t *testing.T, host *verbstest.Host, name string) string {
	listener, err := rdmanet.Config{Host: &host.Host}.Listen(":7471")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() { _ = serve(listener, name) }()
	return fmt.Sprint(host.Addr, ":7471")
}

func TestFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, hosts := verbstest.Config{Strict: true}.NewHosts(t, 3)
		here, first, second := hosts[0], hosts[1], hosts[2]
		c := &client{
			config:  rdmanet.Config{Host: &here.Host},
			servers: []string{start(t, first, "first"), start(t, second, "second")},
		}
		defer c.close()
		want := func(answer string, within time.Duration) {
			t.Helper()
			asked := time.Now()
			got, err := c.ask(t.Context(), "hello")
			if took := time.Since(asked); got != answer || took > within {
				t.Fatalf("got %q, %v after %v; want %q within %v", got, err, took, answer, within)
			}
		}
		want("first: HELLO", time.Second)

		f.Cut(here, first)
		want("second: HELLO", patience+time.Second)
		want("second: HELLO", time.Second)

		f.Cut(here, second)
		if answer, err := c.ask(t.Context(), "hello"); err == nil {
			t.Fatalf("got %q with both servers cut off", answer)
		}

		f.Heal(here, first)
		want("first: HELLO", patience+time.Second)
	})
}
