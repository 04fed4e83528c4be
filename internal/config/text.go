package config

import (
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's text as UTF-8 with LF line ends, whichever way an editor saved it.
func Decode(data []byte) (string, error) {
	text, _, err := transform.String(unicode.BOMOverride(unmarked(data).NewDecoder()), string(data))
	// DOS ends a file with Ctrl-Z, and a byte appended to UTF-16 decodes as U+FFFD.
	text = strings.TrimRight(strings.TrimLeft(text, "\ufeff"), "\x1a\ufffd")
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for i, line := range lines {
		if strings.HasPrefix(strings.TrimSpace(line), "#") { // A comment may be in any encoding.
			lines[i] = strings.ToValidUTF8(line, "?")
		}
	}
	return strings.Join(lines, "\n"), err
}

// unmarked returns the encoding of a file without a byte order mark. TOML has no zero bytes, and starts with ASCII.
func unmarked(data []byte) encoding.Encoding {
	switch {
	case len(data) >= 2 && data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case len(data) >= 2 && data[0] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return encoding.Nop
}
