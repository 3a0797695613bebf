package pid1

// ProxyPort is where the sandbox's loopback offers the HTTP proxy. It is above the ephemeral ports.
const ProxyPort = 61080

// BlockedStatus is the reason phrase of the proxy's 403, which most HTTP clients print.
const BlockedStatus = "403 Host blocked by the sandbox: add it to Network.AllowedHosts (sbx: --allow-host)"
