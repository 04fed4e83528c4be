package proto

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/abi"
)

// maxFDs is the most descriptors that a message carries.
const maxFDs = 2

// ErrTooManyFDs is the error of a message with more descriptors than any may carry.
var ErrTooManyFDs = errors.New("the message carries too many descriptors")

// Dial connects to the daemon's socket and returns a blocking descriptor.
func Dial(path string) (int, error) {
	return socketAt(path, 0, unix.Connect)
}

// Listen creates the daemon's socket and returns a non-blocking descriptor.
func Listen(path string) (int, error) {
	return socketAt(path, unix.SOCK_NONBLOCK, func(fd int, addr unix.Sockaddr) error {
		if err := unix.Bind(fd, addr); err != nil {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
}

// socketAt names a path that is too long for sockaddr_un through a descriptor of its folder.
func socketAt(path string, flags int, attach func(int, unix.Sockaddr) error) (int, error) {
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, err
		}
		defer CloseAll(dir)
		path = fmt.Sprintf("/proc/thread-self/fd/%d/%s", dir, filepath.Base(path))
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|flags, 0)
	if err != nil {
		return -1, err
	}
	for {
		err = attach(fd, &unix.SockaddrUnix{Name: path})
		if err == nil {
			return fd, nil
		}
		if !errors.Is(err, unix.EINTR) {
			CloseAll(fd)
			return -1, err
		}
	}
}

// Send sends one message with the given descriptors.
func Send(socket int, message []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	for {
		err := unix.Sendmsg(socket, message, rights, nil, unix.MSG_NOSIGNAL)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Receive reads one message into buf. It gives ECONNRESET when the peer has
// gone, EMSGSIZE for a message that does not fit, and EMFILE if this process has no number left for a descriptor.
func Receive(socket int, buf []byte) (message []byte, fds []int, err error) {
	rights := make([]byte, unix.CmsgSpace(4*maxFDs))
	n, rightsLen, flags, _, err := unix.Recvmsg(socket, buf, rights, unix.MSG_CMSG_CLOEXEC)
	for errors.Is(err, unix.EINTR) {
		n, rightsLen, flags, _, err = unix.Recvmsg(socket, buf, rights, unix.MSG_CMSG_CLOEXEC)
	}
	if err != nil {
		return nil, nil, err
	}
	controls, _ := unix.ParseSocketControlMessage(rights[:rightsLen])
	for i := range controls {
		passed, _ := unix.ParseUnixRights(&controls[i])
		fds = append(fds, passed...)
	}
	switch {
	case n == 0:
		err = unix.ECONNRESET
	case flags&unix.MSG_TRUNC != 0:
		err = unix.EMSGSIZE
	case flags&unix.MSG_CTRUNC != 0 && len(fds) >= maxFDs:
		err = ErrTooManyFDs
	case flags&unix.MSG_CTRUNC != 0:
		err = unix.EMFILE
	default:
		return buf[:n], fds, nil
	}
	CloseAll(fds...)
	return nil, nil, err
}

// Answer is a reply taken apart.
type Answer struct {
	Reply
	Data []byte
	Text string
	FDs  []int
}

// Exchange sends a request on a blocking socket and reads its reply.
func Exchange(socket int, request Request, payload []byte, fds ...int) (Answer, error) {
	if err := Send(socket, append(abi.Bytes(&request), payload...), fds...); err != nil {
		return Answer{}, err
	}
	var room [MaxMessage]byte
	message, passed, err := Receive(socket, room[:])
	if err != nil {
		return Answer{}, err
	}
	reply, header := abi.Decode[Reply](message), abi.Size[Reply]()
	if len(message) < header+int(reply.Length) {
		CloseAll(passed...)
		return Answer{}, unix.EPROTO
	}
	body := message[header:]
	return Answer{reply, bytes.Clone(body[:reply.Length]), string(body[reply.Length:]), passed}, nil
}

// CloseAll closes descriptors whose closing cannot lose data.
func CloseAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
