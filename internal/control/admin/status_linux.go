package admin

import "github.com/rxed-project/rxed/emulator/report"

// GetStatus describes the daemon. Its argument says whether to list QPs, which costs time in proportion.
const GetStatus Method[bool, report.Status] = "status"
