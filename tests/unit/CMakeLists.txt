quarkd_test(quarkd_unit_test
  SOURCES device_test.cc fixture.cc lanczos_test.cc multigrid_test.cc operator_test.cc runtime_test.cc solver_test.cc
          storage_test.cc tuner_test.cc
  LIBRARIES quarkd_reference quarkd_solvers rapidcheck)
if(QUARKD_HAS_CUDA)
  foreach(architecture 80 90)
    add_test(NAME cuda_code_sm_${architecture}
             COMMAND ${PROJECT_SOURCE_DIR}/tools/check-cuda.sh ${CMAKE_CUDA_COMPILER} ${architecture})
  endforeach()
endif()
set_tests_properties(quarkd_unit_test PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=40")
