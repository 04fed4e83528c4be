package config

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// normalize undoes what editors do to a file: UTF-16, a byte order mark, CR or
// CRLF at the ends of lines, and a comment in a legacy encoding.
func normalize(data []byte) string {
	text := string(data)
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), len(data) >= 2 && data[0] != 0 && data[1] == 0:
		text = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), len(data) >= 2 && data[0] == 0 && data[1] != 0:
		text = fromUTF16(data, binary.BigEndian)
	}
	text = strings.TrimRight(strings.TrimLeft(text, "\ufeff"), "\x1a")
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for i, line := range lines {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			lines[i] = strings.ToValidUTF8(line, "?")
		}
	}
	return strings.Join(lines, "\n")
}

func fromUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
