package abi

// NldevClient is the part of RDMA netlink that describes devices. A message's type has it above [NldevCommandBits].
const (
	NldevClient      = 5
	NldevCommandBits = 10
)

// NldevCommand is enum rdma_nldev_command.
type NldevCommand uint16

// The commands.
const (
	NldevGet           NldevCommand = 1
	NldevSet           NldevCommand = 2
	NldevNewLink       NldevCommand = 3
	NldevDelLink       NldevCommand = 4
	NldevPortGet       NldevCommand = 5
	NldevSysGet        NldevCommand = 6
	NldevSysSet        NldevCommand = 7
	NldevResGet        NldevCommand = 9
	NldevResQPGet      NldevCommand = 10
	NldevResCMIDGet    NldevCommand = 11
	NldevResCQGet      NldevCommand = 12
	NldevResMRGet      NldevCommand = 13
	NldevResPDGet      NldevCommand = 14
	NldevGetChardev    NldevCommand = 15
	NldevStatSet       NldevCommand = 16
	NldevStatGet       NldevCommand = 17
	NldevStatDel       NldevCommand = 18
	NldevResCtxGet     NldevCommand = 22
	NldevResSRQGet     NldevCommand = 23
	NldevStatGetStatus NldevCommand = 24
)

// The types of attributes, of enum rdma_nldev_attr.
const (
	NldevAttrDevIndex                = 1
	NldevAttrDevName                 = 2
	NldevAttrPortIndex               = 3
	NldevAttrCapFlags                = 4
	NldevAttrFWVersion               = 5
	NldevAttrNodeGUID                = 6
	NldevAttrSysImageGUID            = 7
	NldevAttrSubnetPrefix            = 8
	NldevAttrLID                     = 9
	NldevAttrSMLID                   = 10
	NldevAttrLMC                     = 11
	NldevAttrPortState               = 12
	NldevAttrPortPhysState           = 13
	NldevAttrDevNodeType             = 14
	NldevAttrResSummary              = 15
	NldevAttrResSummaryEntry         = 16
	NldevAttrResSummaryEntryName     = 17
	NldevAttrResSummaryEntryCurr     = 18
	NldevAttrResQP                   = 19
	NldevAttrResQPEntry              = 20
	NldevAttrResLQPN                 = 21
	NldevAttrResRQPN                 = 22
	NldevAttrResRQPSN                = 23
	NldevAttrResSQPSN                = 24
	NldevAttrResPathMigState         = 25
	NldevAttrResType                 = 26
	NldevAttrResState                = 27
	NldevAttrResPID                  = 28
	NldevAttrResCMID                 = 30
	NldevAttrResCMIDEntry            = 31
	NldevAttrResPS                   = 32
	NldevAttrResSrcAddr              = 33
	NldevAttrResDstAddr              = 34
	NldevAttrResCQ                   = 35
	NldevAttrResCQEntry              = 36
	NldevAttrResCQE                  = 37
	NldevAttrResUsecnt               = 38
	NldevAttrResMR                   = 40
	NldevAttrResMREntry              = 41
	NldevAttrResRKey                 = 42
	NldevAttrResLKey                 = 43
	NldevAttrResIOVA                 = 44
	NldevAttrResMRLen                = 45
	NldevAttrResPD                   = 46
	NldevAttrResPDEntry              = 47
	NldevAttrNdevIndex               = 50
	NldevAttrNdevName                = 51
	NldevAttrResPDN                  = 60
	NldevAttrResCQN                  = 61
	NldevAttrResMRN                  = 62
	NldevAttrResCMIDN                = 63
	NldevAttrResCtxn                 = 64
	NldevAttrLinkType                = 65
	NldevAttrNetnsMode               = 66
	NldevAttrDevProtocol             = 67
	NldevAttrChardevType             = 69
	NldevAttrChardevName             = 70
	NldevAttrChardevABI              = 71
	NldevAttrChardev                 = 72
	NldevAttrUverbsDriverID          = 73
	NldevAttrStatMode                = 74
	NldevAttrStatRes                 = 75
	NldevAttrStatHWCounters          = 80
	NldevAttrStatHWCounterEntry      = 81
	NldevAttrStatHWCounterEntryName  = 82
	NldevAttrStatHWCounterEntryValue = 83
	NldevAttrResCtx                  = 86
	NldevAttrResCtxEntry             = 87
	NldevAttrResSRQ                  = 88
	NldevAttrResSRQEntry             = 89
	NldevAttrResSRQN                 = 90
	NldevAttrCopyOnFork              = 93
	NldevAttrStatHWCounterIndex      = 94
	NldevAttrPrivilegedQKeyMode      = 96
)

// DriverID is enum rdma_driver_id, by which libibverbs chooses a device's provider.
type DriverID uint32

// The drivers.
const (
	DriverMLX5  DriverID = 1
	DriverMLX4  DriverID = 2
	DriverRxe   DriverID = 14
	DriverErdma DriverID = 19
)
