package admin

// GetStatus describes the daemon. Its argument says whether to list QPs, which costs time in proportion.
const GetStatus Method[bool, Status] = "status"
