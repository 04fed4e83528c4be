package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

// A key lives in one of the slots of its bucket, so one read finds it. A slot
// holds a checksum, the two lengths, the key and the value; an empty one is zero.
// A read may overlap the server's write, and the checksum shows when it did.
const (
	buckets    = 512
	slotSize   = 256
	slotHeader = 6
	bucketSize = 8 * slotSize
	tableSize  = buckets * bucketSize
)

var (
	errNotFound = errors.New("no such key")
	errTorn     = errors.New("the slot does not match its checksum")
	errFull     = errors.New("the key's bucket is full")
)

func bucketOffset(key string) int { return int(crc32.ChecksumIEEE([]byte(key))%buckets) * bucketSize }

func encode(slot []byte, key, value string) error {
	if key == "" || len(key)+len(value) > slotSize-slotHeader {
		return fmt.Errorf("a key must not be empty, and has %d bytes at most with its value", slotSize-slotHeader)
	}
	clear(slot)
	slot[4], slot[5] = byte(len(key)), byte(len(value))
	copy(slot[slotHeader:], key+value)
	binary.LittleEndian.PutUint32(slot, crc32.ChecksumIEEE(slot[4:]))
	return nil
}

// decode returns an empty key for an empty slot.
func decode(slot []byte) (key, value string, err error) {
	if [slotHeader]byte(slot) == [slotHeader]byte{} {
		return "", "", nil
	}
	keyEnd := slotHeader + int(slot[4])
	end := keyEnd + int(slot[5])
	if end > slotSize || binary.LittleEndian.Uint32(slot) != crc32.ChecksumIEEE(slot[4:]) {
		return "", "", errTorn
	}
	return string(slot[slotHeader:keyEnd]), string(slot[keyEnd:end]), nil
}

// find returns the slot that holds key, or else the first empty one with errNotFound.
func find(bucket []byte, key string) (slot []byte, value string, err error) {
	for slot := range slices.Chunk(bucket, slotSize) {
		switch held, value, err := decode(slot); {
		case err != nil:
			return nil, "", err
		case held == "":
			return slot, "", errNotFound
		case held == key:
			return slot, value, nil
		}
	}
	return nil, "", errNotFound
}
