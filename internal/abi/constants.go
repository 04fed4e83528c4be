// Package abi holds the structures and numbers of the kernel's RDMA ABI, without logic.
package abi

// Version is the uverbs ABI version.
const Version = 6

// Handle names an object in the commands of the process that created it.
type Handle uint32

// Command is the number of a uverbs write() command.
type Command uint32

// The uverbs commands.
const (
	CmdGetContext        Command = 0
	CmdQueryDevice       Command = 1
	CmdQueryPort         Command = 2
	CmdAllocPD           Command = 3
	CmdDeallocPD         Command = 4
	CmdCreateAH          Command = 5
	CmdDestroyAH         Command = 8
	CmdRegMR             Command = 9
	CmdReregMR           Command = 11
	CmdDeregMR           Command = 13
	CmdAllocMW           Command = 14
	CmdDeallocMW         Command = 16
	CmdCreateCompChannel Command = 17
	CmdCreateCQ          Command = 18
	CmdResizeCQ          Command = 19
	CmdDestroyCQ         Command = 20
	CmdReqNotifyCQ       Command = 23
	CmdCreateQP          Command = 24
	CmdQueryQP           Command = 25
	CmdModifyQP          Command = 26
	CmdDestroyQP         Command = 27
	CmdPostSend          Command = 28
	CmdAttachMcast       Command = 30
	CmdDetachMcast       Command = 31
	CmdCreateSRQ         Command = 32
	CmdModifySRQ         Command = 33
	CmdQuerySRQ          Command = 34
	CmdDestroySRQ        Command = 35
	CmdOpenXRCD          Command = 37
	CmdCloseXRCD         Command = 38
	CmdCreateXSRQ        Command = 39
	CmdOpenQP            Command = 40
	// CmdModifyCQ has only the extended form.
	CmdModifyCQ Command = 57

	// These have only the extended form.
	CmdCreateFlow  Command = 50
	CmdDestroyFlow Command = 51

	// CmdExtended marks the extended form of a command.
	CmdExtended Command = 1 << 31
)

// DeviceCaps is a set of device capabilities.
type DeviceCaps uint64

// The device capabilities.
const (
	CapBadPKeyCounter   DeviceCaps = 1 << 1
	CapBadQKeyCounter   DeviceCaps = 1 << 2
	CapUDPortEnforce    DeviceCaps = 1 << 6
	CapPortActiveEvent  DeviceCaps = 1 << 10
	CapSysImageGUID     DeviceCaps = 1 << 11
	CapRNRNak           DeviceCaps = 1 << 12
	CapSRQResize        DeviceCaps = 1 << 13
	CapWindows          DeviceCaps = 1 << 17
	CapUDChecksum       DeviceCaps = 1 << 18
	CapXRC              DeviceCaps = 1 << 20
	CapMemoryManagement DeviceCaps = 1 << 21
	CapWindowsType2B    DeviceCaps = 1 << 24
	CapRawChecksum      DeviceCaps = 1 << 26
	CapFlowSteering     DeviceCaps = 1 << 29
	CapFlushGlobal      DeviceCaps = 1 << 38
	CapFlushPersistent  DeviceCaps = 1 << 39
	CapAtomicWrite      DeviceCaps = 1 << 40
)

// Values of a port query.
const (
	PortCapCM          = 1 << 16
	PortCapIPBasedGIDs = 1 << 26
	PortFlagGRH        = 1

	PortDown   = 1
	PortActive = 4

	PhysDisabled = 3
	PhysLinkUp   = 5

	LinkInfiniBand = 1
	LinkEthernet   = 2
)

// Flags of a send work request.
const (
	SendFence = 1 << iota
	SendSignaled
	SendSolicited
	SendInline
	SendChecksum
)

// Opcodes of a completion.
const (
	WCSend          = 0
	WCWrite         = 1
	WCRead          = 2
	WCCompareSwap   = 3
	WCFetchAdd      = 4
	WCBindWindow    = 5
	WCInvalidate    = 6
	WCFlush         = 8
	WCAtomicWrite   = 9
	WCRecv          = 128
	WCRecvWithWrite = 129
)

// Flags of a completion.
const (
	WCWithGRH        = 1 << 0
	WCWithImmediate  = 1 << 1
	WCChecksumOK     = 1 << 2
	WCWithInvalidate = 1 << 3
)

// Flags and masks of single commands.
const (
	CQTimestamps    = 1 << 0
	CQIgnoreOverrun = 1 << 1

	ReregTranslation = 1 << 0
	ReregPD          = 1 << 1
	ReregAccess      = 1 << 2

	SRQMaxWR = 1 << 0
	SRQLimit = 1 << 1

	SRQBasic = 0
	SRQXRC   = 1
)

// Linux's flags for opening an XRC domain: O_CREAT and O_EXCL.
const (
	OpenCreate    = 0x40
	OpenExclusive = 0x80
)
