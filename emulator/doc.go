// Package emulator assembles devices into a running daemon, which serves
// clients on a Unix socket. It is what the rxed command and package verbstest
// start, and it runs on Linux only.
package emulator
