// Package libibverbs reaches the machine's devices through libibverbs and librdmacm, in a build with the tag of
// that name and with cgo. It has two parts, and both are ones that package verbs already knows: a [channel.File]
// that carries out each command by a call of the library, and a provider whose queues are the library's.
//
// C never gets a pointer to Go memory that it keeps, other than to a region, which package verbs has pinned.
// Work requests are staged in C's memory, and events name their objects by number.
package libibverbs

// Model is what the listed devices have as their model, until their provider names itself.
const Model = "libibverbs"
