package api

// Routes gives each route's pattern and its query parameters.
func Routes() map[string][]string {
	routes := map[string][]string{}
	for _, route := range (&server{}).routes() {
		routes[route.pattern] = route.query
	}
	return routes
}
