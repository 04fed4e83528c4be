// Package emulator runs rxed's daemon inside a program. It serves clients on a
// Unix socket, and offers what the rxed command does: network links, fault rules,
// findings, status and capture. It runs on Linux only; package verbstest runs anywhere.
package emulator
