package abi

import "unsafe"

// Bytes returns the memory of *v, which must hold no pointers.
func Bytes[T any](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}

// Size returns the size of T in bytes.
func Size[T any]() int {
	var v *T // A large T would be allocated.
	return int(unsafe.Sizeof(*v))
}

// Decode copies a T from the start of b. Bytes that b lacks are zero.
func Decode[T any](b []byte) T {
	var v T
	copy(Bytes(&v), b)
	return v
}

// At returns the T that lies in b at the given offset, which must suit its
// alignment. It panics if b is too short.
func At[T any](b []byte, offset int) *T {
	return (*T)(unsafe.Pointer(&b[offset : offset+Size[T]() : len(b)][0]))
}

// Address returns where b starts in this process.
func Address(b []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
}
