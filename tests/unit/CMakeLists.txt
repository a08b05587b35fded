quarkd_test(quarkd_unit_test
  SOURCES fixture.cc lanczos_test.cc multigrid_test.cc operator_test.cc runtime_test.cc solver_test.cc
          storage_test.cc tuner_test.cc
  LIBRARIES quarkd_reference quarkd_solvers rapidcheck)
set_tests_properties(quarkd_unit_test PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=40")
