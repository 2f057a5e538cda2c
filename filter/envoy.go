package filter

// The gRPC metadata by which Envoy's own configuration speaks to ratewatch.
const (
	MetadataRoute  = "x-ratewatch-route"  // the route's name
	MetadataKey    = "x-ratewatch-key"    // key sources, as key.from
	MetadataRules  = "x-ratewatch-rules"  // a YAML flow list, as rules
	MetadataStatus = "x-ratewatch-status" // "true" promises that response headers will follow
)

// The attributes that ratewatch reads through ext_proc.
const (
	AttributeTime    = "request.time"
	AttributeAddress = "source.address"
	AttributeRoute   = "xds.route_name"
)

// JWTNamespace is the dynamic metadata in which Envoy's JWT filter leaves verified payloads.
const JWTNamespace = "envoy.filters.http.jwt_authn"
