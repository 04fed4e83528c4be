package main

import "testing"

func TestLayOut(t *testing.T) {
	for _, c := range []struct {
		message string
		width   int
		want    string
	}{
		{"one two three", 0, "rxed: one two three\n"},
		{"one two three", 13, "rxed: one two\n      three\n"},
		{"/a/very/long/path is kept", 13, "rxed: /a/very/long/path\n      is kept\n"},
		{"unbreakable", 8, "rxed: unbreakable\n"},
		{"first\n\nsecond\n", 0, "rxed: first\n      second\n"},
		{"café \x1b[2J\r", 0, "rxed: café \\x1b[2J\n"},
	} {
		if got := layOut(c.message, c.width); got != c.want {
			t.Errorf("%q in %d columns: got %q, want %q", c.message, c.width, got, c.want)
		}
	}
}
