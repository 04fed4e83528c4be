package abi

import "syscall"

// linuxErrnos holds Linux's numbers for the errors that travel inside structures, such as an rdma_cm event's status.
var linuxErrnos = map[syscall.Errno]int32{
	syscall.EPERM: 1, syscall.ENOENT: 2, syscall.EIO: 5, syscall.ENOMEM: 12, syscall.EBUSY: 16, syscall.EEXIST: 17,
	syscall.ENODEV: 19, syscall.EINVAL: 22, syscall.ENOSPC: 28,
	syscall.EOPNOTSUPP: 95, syscall.EADDRINUSE: 98, syscall.EADDRNOTAVAIL: 99, syscall.ENETDOWN: 100,
	syscall.ENETUNREACH: 101, syscall.ECONNRESET: 104, syscall.ETIMEDOUT: 110, syscall.ECONNREFUSED: 111,
	syscall.EHOSTUNREACH: 113,
}

// LinuxErrno returns Linux's number for an error of the system that the program runs on.
func LinuxErrno(errno syscall.Errno) int32 {
	if number, ok := linuxErrnos[errno]; ok {
		return number
	}
	return int32(errno)
}

// SystemErrno is the inverse of [LinuxErrno].
func SystemErrno(number int32) syscall.Errno {
	for errno, linux := range linuxErrnos {
		if linux == number {
			return errno
		}
	}
	return syscall.Errno(number)
}
