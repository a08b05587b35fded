quarkd_test(engine_test
  SOURCES budget_test.cc choice_test.cc job_test.cc sharing_test.cc engine_fixture.cc
  LIBRARIES quarkd_engine quarkd_reference)

quarkd_test(rpc_test SOURCES rpc_test.cc LIBRARIES quarkd_rpc)
