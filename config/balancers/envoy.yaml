# Before two ingresses that share a [store].
static_resources:
  listeners:
    - address: { socket_address: { address: 0.0.0.0, port_value: 443 } }
      filter_chains:
        - transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              common_tls_context:
                alpn_protocols: [h2, http/1.1]
                tls_certificates:
                  - certificate_chain: { filename: /etc/epochgate/tls.pem }
                    private_key: { filename: /etc/epochgate/tls.key }
          filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: epochgate
                stream_idle_timeout: 600s
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router }
                route_config:
                  virtual_hosts:
                    - name: epochgate
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route:
                            cluster: epochgate
                            timeout: 0s  # the default of 15 s would cut long work and waiting reads
                            retry_policy:
                              retry_on: connect-failure  # only what has not left
                              num_retries: 3
                              host_selection_retry_max_attempts: 3
                              retry_host_predicate:
                                - name: envoy.retry_host_predicates.previous_hosts
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
  clusters:
    - name: epochgate
      circuit_breakers:
        thresholds: [{ max_retries: 1024 }]  # with the default of 3, a restart fails the rest
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          common_http_protocol_options: { idle_timeout: 20s }  # below the ingress's client_timeout
          explicit_http_config: { http_protocol_options: {} }
      load_assignment:
        cluster_name: epochgate
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 10.0.0.1, port_value: 8443 } } }
              - endpoint: { address: { socket_address: { address: 10.0.0.2, port_value: 8443 } } }
