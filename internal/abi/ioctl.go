package abi

import "structs"

// IoctlHeader starts the argument of RDMA_VERBS_IOCTL. NumAttrs of [IoctlAttr] follow.
type IoctlHeader struct {
	_         structs.HostLayout
	Length    uint16
	ObjectID  IoctlObject
	MethodID  IoctlMethod
	NumAttrs  uint16
	Reserved1 uint64
	DriverID  uint32
	Reserved2 uint32
}

// IoctlAttr is one argument or result of a method. Data is an input of up to 8 bytes, a handle, or an address.
type IoctlAttr struct {
	_      structs.HostLayout
	AttrID IoctlAttrID
	Len    uint16
	Flags  uint16
	_      uint16
	Data   uint64
}

// IoctlSGE is an element of the list that ibv_advise_mr passes.
type IoctlSGE struct {
	_      structs.HostLayout
	Addr   uint64
	Length uint32
	LKey   uint32
}

// IoctlObject is a kind of object that has methods.
type IoctlObject uint16

// IoctlMethod numbers the methods of one [IoctlObject].
type IoctlMethod uint16

// IoctlAttrID numbers the attributes of one [IoctlMethod].
type IoctlAttrID uint16

// The objects.
const (
	ObjectDevice     IoctlObject = 0
	ObjectMR         IoctlObject = 7
	ObjectAsyncEvent IoctlObject = 16
)

// The methods.
const (
	MethodInvokeWrite     IoctlMethod = 0
	MethodGetContext      IoctlMethod = 3
	MethodAdviseMR        IoctlMethod = 2
	MethodAsyncEventAlloc IoctlMethod = 0
)

// The attributes. A method may take the driver's parts of a write() command as the last two.
const (
	AttrContextVectors     IoctlAttrID = 0
	AttrContextCoreSupport IoctlAttrID = 1
	AttrAsyncEventFD       IoctlAttrID = 0
	AttrAdvisePD           IoctlAttrID = 0
	AttrAdviseAdvice       IoctlAttrID = 1
	AttrAdviseFlags        IoctlAttrID = 2
	AttrAdviseList         IoctlAttrID = 3
	AttrDriverIn           IoctlAttrID = 0x1000
	AttrDriverOut          IoctlAttrID = 0x1001
)

// The flags of an attribute.
const (
	AttrMandatory   = 1 << 0
	AttrValidOutput = 1 << 1
)

// CoreOptionalAccess tells libibverbs that a registration may carry optional access flags.
const CoreOptionalAccess = 1 << 0

// Advice is what ibv_advise_mr asks for.
type Advice uint32

// The advice.
const (
	AdvicePrefetch Advice = iota
	AdvicePrefetchWrite
	AdvicePrefetchNoFault
)

// AdviseFlush asks ibv_advise_mr to finish before it returns.
const AdviseFlush = 1 << 0
